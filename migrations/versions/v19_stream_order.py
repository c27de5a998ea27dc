"""The place in /api/stream of blocks whose other bookkeeping is folded into ranges."""

from alembic import op

revision = "19"
down_revision = "18"

STREAM_BLOCKS = """
CREATE TABLE stream_blocks (sequence bigint PRIMARY KEY, slot bigint NOT NULL UNIQUE);
COMMENT ON TABLE stream_blocks IS
    'block_checks.sequence of each folded Solana block that has a row for /api/stream';
"""

# The API's role may have been granted the tables one by one. It now reads their version too.
GRANTS = """
DO $$
DECLARE
    reader text;
BEGIN
    FOR reader IN
        SELECT grantee::regrole::text FROM pg_class, aclexplode(relacl)
        WHERE oid = 'chains'::regclass AND privilege_type = 'SELECT' AND grantee <> 0
    LOOP
        EXECUTE 'GRANT SELECT ON stream_blocks, alembic_version TO ' || reader;
    END LOOP;
END $$
"""


def upgrade() -> None:
    for statements in (STREAM_BLOCKS, GRANTS):
        op.execute(statements)
