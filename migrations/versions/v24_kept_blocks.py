"""Retention thins a range down to watched wallets' rows, and remembers what it has dropped."""

from alembic import op

revision = "24"
down_revision = "23"

TABLES = """
CREATE TABLE kept_blocks (
    chain_id bigint,
    height bigint,
    block_time timestamptz,
    rules_version integer NOT NULL,
    mark integer NOT NULL GENERATED ALWAYS AS (block_mark(hash)) STORED,
    final boolean NOT NULL,
    whole boolean NOT NULL,
    hash text COLLATE "C" NOT NULL,
    projections text[] NOT NULL,
    PRIMARY KEY (chain_id, height)
);
CREATE INDEX ON kept_blocks (chain_id, block_time, height);
COMMENT ON TABLE kept_blocks IS 'Expired blocks that have kept rows, or that tell the time';
"""

OLD_DATA = """
INSERT INTO coverage
SELECT chain_id, 'expired', '', int8multirange(int8range(0, retained_from))
FROM chains WHERE retained_from > 0
"""

GRANTS = """
DO $$
DECLARE
    reader text;
BEGIN
    FOR reader IN
        SELECT grantee::regrole::text FROM pg_class, aclexplode(relacl)
        WHERE oid = 'chains'::regclass AND privilege_type = 'SELECT' AND grantee <> 0
    LOOP
        EXECUTE 'GRANT SELECT ON kept_blocks TO ' || reader;
    END LOOP;
END $$
"""


def upgrade() -> None:
    for statements in (TABLES, OLD_DATA, GRANTS):
        op.execute(statements)
