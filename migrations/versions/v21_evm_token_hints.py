"""Logs that may have changed a balance, by an amount that is not read."""

from alembic import op

revision = "21"
down_revision = "20"

TABLE = """
CREATE TABLE evm_token_hints (
    chain_id bigint NOT NULL,
    block_number bigint NOT NULL,
    timestamp timestamptz NOT NULL,
    created_at timestamptz NOT NULL,
    log_index bigint NOT NULL,
    tx_index integer NOT NULL,
    rules_version integer NOT NULL DEFAULT 0,
    block_hash text COLLATE "C" NOT NULL,
    tx_hash text COLLATE "C" NOT NULL,
    token_address text COLLATE "C" NOT NULL,
    to_address text COLLATE "C" NOT NULL,
    event text COLLATE "C" NOT NULL,
    PRIMARY KEY (chain_id, block_number, tx_index, log_index, to_address)
) PARTITION BY RANGE (chain_id, block_number);
CREATE INDEX ON evm_token_hints (to_address, chain_id, block_number, tx_index, log_index);
CALL track_changes('evm_token_hints', 'note_evm_change');
CALL partition_like('evm_token_hints', 'evm_blocks')
"""

# The API's role may have been granted the tables one by one.
GRANTS = """
DO $$
DECLARE
    reader text;
BEGIN
    FOR reader IN
        SELECT grantee::regrole::text FROM pg_class, aclexplode(relacl)
        WHERE oid = 'evm_token_transfers'::regclass AND privilege_type = 'SELECT' AND grantee <> 0
    LOOP
        EXECUTE 'GRANT SELECT ON evm_token_hints TO ' || reader;
    END LOOP;
END $$
"""


def upgrade() -> None:
    op.execute(TABLE)
    op.execute(GRANTS)
