"""The tables that all EVM chains share."""

from alembic import op

revision = "3"
down_revision = "2"

_EVENT = """
    chain_id bigint NOT NULL,
    block_number bigint NOT NULL,
    timestamp timestamptz NOT NULL,
    created_at timestamptz NOT NULL,
    tx_index integer NOT NULL,
    block_hash text COLLATE "C" NOT NULL,
    tx_hash text COLLATE "C" NOT NULL,
    from_address text COLLATE "C" NOT NULL,
    to_address text COLLATE "C",
    value numeric(78) NOT NULL"""
_PARTITIONED = "PARTITION BY RANGE (chain_id, block_number)"

# Each topic fills a table of its own, so no transaction is stored twice.
TRANSACTIONS = f"""
CREATE TABLE {{0}} ({_EVENT},
    status boolean,
    gas_used numeric(20) NOT NULL,
    effective_gas_price numeric(78),
    tx_type integer,
    nonce numeric(20),
    PRIMARY KEY (chain_id, block_number, tx_index)
) {_PARTITIONED};
CREATE INDEX ON {{0}} (tx_hash);
CREATE INDEX ON {{0}} (from_address, chain_id, block_number, tx_index);
CREATE INDEX ON {{0}} (to_address, chain_id, block_number, tx_index);
"""

TABLES = f"""
CREATE VIEW evm_transactions AS
TABLE evm_successful_transactions UNION ALL TABLE evm_failed_transactions;

CREATE TABLE evm_blocks (
    chain_id bigint NOT NULL,
    block_number bigint NOT NULL,
    timestamp timestamptz NOT NULL,
    created_at timestamptz NOT NULL,
    transaction_count integer NOT NULL,
    dead_letters integer NOT NULL,
    block_hash text COLLATE "C" NOT NULL,
    parent_hash text COLLATE "C" NOT NULL,
    gas_used numeric(20) NOT NULL,
    gas_limit numeric(20) NOT NULL,
    base_fee_per_gas numeric(78),
    counts jsonb NOT NULL,
    PRIMARY KEY (chain_id, block_number)
) {_PARTITIONED};

CREATE TABLE evm_large_transfers ({_EVENT},
    PRIMARY KEY (chain_id, block_number, tx_index)
) {_PARTITIONED};
CREATE INDEX ON evm_large_transfers (chain_id, value, block_number, tx_index);
CREATE INDEX ON evm_large_transfers (from_address, chain_id, value, block_number, tx_index);
CREATE INDEX ON evm_large_transfers (to_address, chain_id, value, block_number, tx_index);

CREATE TABLE evm_token_transfers ({_EVENT},
    log_index bigint NOT NULL,
    token_address text COLLATE "C" NOT NULL,
    PRIMARY KEY (chain_id, block_number, tx_index, log_index)
) {_PARTITIONED};
CREATE INDEX ON evm_token_transfers (token_address, chain_id, block_number, tx_index, log_index);
CREATE INDEX ON evm_token_transfers (from_address, chain_id, block_number, tx_index, log_index);
CREATE INDEX ON evm_token_transfers (to_address, chain_id, block_number, tx_index, log_index);

CREATE TABLE evm_accounts (
    chain_id bigint NOT NULL,
    block_number bigint NOT NULL,
    first_block bigint NOT NULL,
    first_seen timestamptz NOT NULL,
    last_seen timestamptz NOT NULL,
    address text COLLATE "C" NOT NULL,
    transaction_count numeric(20),
    PRIMARY KEY (chain_id, address)
);
-- A reorg finds the accounts to work out again through these.
CREATE INDEX ON evm_accounts (chain_id, block_number);
CREATE INDEX ON evm_accounts (chain_id, first_block);

CREATE FUNCTION note_evm_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO changes
    SELECT chain_id, block_number, TG_TABLE_NAME, count(*) * TG_ARGV[0]::int
    FROM changed GROUP BY chain_id, block_number;
    RETURN NULL;
END $$;
"""

SPLIT = ("evm_successful_transactions", "evm_failed_transactions")
TRACKED = (*SPLIT, "evm_blocks", "evm_large_transfers", "evm_token_transfers", "evm_accounts")


def upgrade() -> None:
    for table in SPLIT:
        op.execute(TRANSACTIONS.format(table))
    op.execute(TABLES)
    for table in TRACKED:
        op.execute(f"CALL track_changes('{table}', 'note_evm_change')")
