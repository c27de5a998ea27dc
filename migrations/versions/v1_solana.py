"""The Solana tables, and the bookkeeping that proves them complete."""

from alembic import op

revision = "1"
down_revision = None

# Partitions are added by the writer, as slots arrive.
TABLES = """
CREATE TABLE transactions (
    slot bigint NOT NULL,
    fee bigint NOT NULL,
    block_time timestamptz,
    created_at timestamptz NOT NULL,
    tx_index integer NOT NULL,
    success boolean NOT NULL DEFAULT true,
    signature text COLLATE "C" NOT NULL,
    fee_payer text COLLATE "C" NOT NULL,
    fee_payer_balance numeric(20) NOT NULL,
    PRIMARY KEY (slot, tx_index)
) PARTITION BY RANGE (slot);
CREATE INDEX ON transactions (signature);
CREATE INDEX ON transactions (fee_payer, slot, tx_index);

CREATE TABLE failed_transactions (
    id bigint NOT NULL,
    slot bigint NOT NULL,
    fee bigint NOT NULL,
    block_time timestamptz,
    created_at timestamptz NOT NULL,
    tx_index integer NOT NULL,
    signature text COLLATE "C" NOT NULL,
    fee_payer text COLLATE "C" NOT NULL,
    fee_payer_balance numeric(20) NOT NULL,
    error text COLLATE "C" NOT NULL,
    program text COLLATE "C",
    PRIMARY KEY (slot, tx_index)
) PARTITION BY RANGE (slot);
CREATE INDEX ON failed_transactions (signature);
CREATE INDEX ON failed_transactions (fee_payer, slot, tx_index);
CREATE INDEX ON failed_transactions (program, slot);

CREATE TABLE memos (
    id bigint NOT NULL,
    slot bigint NOT NULL,
    created_at timestamptz NOT NULL,
    tx_index integer NOT NULL,
    ordinal integer NOT NULL,
    success boolean NOT NULL,
    signature text COLLATE "C" NOT NULL,
    memo text COLLATE "C" NOT NULL,
    memo_bytes bytea,
    PRIMARY KEY (slot, tx_index, ordinal)
) PARTITION BY RANGE (slot);
-- A whole memo can be too long for an index entry.
CREATE INDEX ON memos (left(memo, 64), slot, tx_index, ordinal);

CREATE TABLE large_transfers (
    id bigint NOT NULL,
    slot bigint NOT NULL,
    block_time timestamptz,
    created_at timestamptz NOT NULL,
    tx_index integer NOT NULL,
    signature text COLLATE "C" NOT NULL,
    lamports numeric(20) NOT NULL,
    amount numeric(20, 9) NOT NULL GENERATED ALWAYS AS (lamports * 0.000000001) STORED,
    sender text COLLATE "C" NOT NULL,
    receiver text COLLATE "C",
    PRIMARY KEY (slot, tx_index)
) PARTITION BY RANGE (slot);
CREATE INDEX ON large_transfers (lamports, slot, tx_index);
CREATE INDEX ON large_transfers (sender, lamports, slot, tx_index);
CREATE INDEX ON large_transfers (receiver, lamports, slot, tx_index);

-- Free room in each page lets a new balance stay in it, with no index write.
CREATE TABLE accounts (
    slot bigint NOT NULL,
    rent_epoch bigint NOT NULL,
    created_at timestamptz NOT NULL,
    tx_index integer NOT NULL,
    executable boolean NOT NULL,
    pubkey text COLLATE "C" PRIMARY KEY,
    lamports numeric(20) NOT NULL
) WITH (fillfactor = 80);

CREATE TABLE blocks (
    slot bigint PRIMARY KEY,
    parent_slot bigint NOT NULL,
    block_time timestamptz,
    created_at timestamptz NOT NULL,
    dead_letters integer NOT NULL,
    votes integer NOT NULL,
    blockhash text COLLATE "C" NOT NULL,
    parent_blockhash text COLLATE "C" NOT NULL,
    counts jsonb NOT NULL
) PARTITION BY RANGE (slot);
CREATE INDEX ON blocks (block_time, slot);

CREATE TABLE dead_letters (
    topic text NOT NULL,
    partition integer NOT NULL,
    "offset" bigint NOT NULL,
    tx_index integer NOT NULL,
    chain_id bigint,
    height bigint,
    reason text NOT NULL,
    payload bytea NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (topic, partition, "offset", tx_index)
);
CREATE INDEX ON dead_letters (chain_id, height);
"""

# chain_id 0 is Solana. A height is a slot or a block number.
BOOKKEEPING = """
CREATE TABLE chains (
    chain_id bigint PRIMARY KEY,
    -- ingest's position
    genesis text,
    start bigint,
    head bigint,
    tip bigint,
    finalized bigint,
    unproven bigint[] NOT NULL DEFAULT '{}',
    uncounted boolean NOT NULL DEFAULT false,
    source_gaps jsonb NOT NULL DEFAULT '[]',
    saved_at_us bigint NOT NULL DEFAULT 0,
    -- what the tables hold
    retained_from bigint NOT NULL DEFAULT 0,
    indexed bigint,
    complete_from bigint,
    complete_through bigint,
    gaps jsonb NOT NULL DEFAULT '[]',
    dead_letters bigint NOT NULL DEFAULT 0
);
INSERT INTO chains (chain_id) VALUES (0);

CREATE TABLE block_checks (
    chain_id bigint,
    height bigint,
    parent bigint NOT NULL,
    sequence bigint,
    seen_at timestamptz NOT NULL DEFAULT now(),
    dead_letters integer NOT NULL,
    whole boolean NOT NULL DEFAULT false,
    linked boolean NOT NULL DEFAULT false,
    hash text NOT NULL,
    parent_hash text NOT NULL,
    problem text,
    PRIMARY KEY (chain_id, height)
);
COMMENT ON COLUMN block_checks.sequence IS
    'Rises in the order in which blocks came to have all their event rows';
CREATE INDEX ON block_checks (chain_id, height) WHERE NOT (whole AND linked);
CREATE INDEX ON block_checks (chain_id, sequence);

CREATE TABLE revisions (
    chain_id bigint,
    height bigint,
    revision bigint NOT NULL,
    PRIMARY KEY (chain_id, height)
);

CREATE TABLE withdrawn_blocks (
    chain_id bigint,
    height bigint,
    hash text,
    withdrawn_at timestamptz NOT NULL,
    PRIMARY KEY (chain_id, height, hash)
);

CREATE TABLE accepted_gaps (
    chain_id bigint,
    first bigint,
    last bigint,
    reason text NOT NULL,
    accepted_at timestamptz NOT NULL,
    PRIMARY KEY (chain_id, first, last)
);

CREATE TABLE lost_offsets (
    topic text,
    partition integer,
    first_offset bigint,
    last_offset bigint NOT NULL,
    noticed_at timestamptz NOT NULL,
    PRIMARY KEY (topic, partition, first_offset)
);

CREATE TABLE partitions (
    chain_id bigint,
    low bigint,
    high bigint NOT NULL,
    PRIMARY KEY (chain_id, low)
);

-- Triggers queue every change here. The watermark loop checks those heights again and folds the
-- deltas into row_totals, so writers never wait on one another for a counter.
CREATE TABLE changes (
    chain_id bigint NOT NULL,
    height bigint NOT NULL,
    table_name text NOT NULL,
    delta bigint NOT NULL
);

CREATE TABLE row_totals (
    chain_id bigint,
    table_name text,
    total bigint NOT NULL,
    PRIMARY KEY (chain_id, table_name)
);

CREATE VIEW row_counts AS
SELECT chain_id, table_name, sum(total)::bigint AS total
FROM (
    SELECT chain_id, table_name, total FROM row_totals
    UNION ALL
    SELECT chain_id, table_name, delta FROM changes
) parts
GROUP BY chain_id, table_name;

CREATE FUNCTION note_solana_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO changes
    SELECT 0, slot, TG_TABLE_NAME, count(*) * TG_ARGV[0]::int FROM changed GROUP BY slot;
    RETURN NULL;
END $$;

CREATE PROCEDURE track_changes(target regclass, note regproc) LANGUAGE plpgsql AS $$
DECLARE
    template text := 'CREATE TRIGGER note_%1$s AFTER %1$s ON %2$s REFERENCING %3$s TABLE AS changed'
        ' FOR EACH STATEMENT EXECUTE FUNCTION %4$s(%5$L)';
BEGIN
    EXECUTE format(template, 'insert', target, 'NEW', note, 1);
    EXECUTE format(template, 'update', target, 'NEW', note, 0);
    EXECUTE format(template, 'delete', target, 'OLD', note, -1);
END $$;
"""

TRACKED = ("transactions", "failed_transactions", "memos", "large_transfers", "accounts", "blocks")


def upgrade() -> None:
    op.execute(TABLES)
    op.execute(BOOKKEEPING)
    for table in TRACKED:
        op.execute(f"CALL track_changes('{table}', 'note_solana_change')")
