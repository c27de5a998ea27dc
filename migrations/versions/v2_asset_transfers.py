"""SOL and token transfers."""

from alembic import op

revision = "2"
down_revision = "1"

# A new event table needs the triggers, and a partition for each range that the others have.
ADD_PROJECTION = """
CREATE PROCEDURE add_projection(target text) LANGUAGE plpgsql AS $$
DECLARE
    span record;
BEGIN
    CALL track_changes(target::regclass, 'note_solana_change');
    FOR span IN SELECT low, high FROM partitions WHERE chain_id = 0 LOOP
        EXECUTE 'CREATE TABLE ' || target || '_' || span.low || ' PARTITION OF ' || target
            || ' FOR VALUES FROM (' || span.low || ') TO (' || span.high || ')';
    END LOOP;
END $$;
"""

TABLE = """
CREATE TABLE asset_transfers (
    id bigint NOT NULL,
    slot bigint NOT NULL,
    block_time timestamptz,
    created_at timestamptz NOT NULL,
    tx_index integer NOT NULL,
    ordinal integer NOT NULL,
    decimals integer,
    signature text COLLATE "C" NOT NULL,
    source text COLLATE "C" NOT NULL,
    destination text COLLATE "C" NOT NULL,
    source_owner text COLLATE "C",
    destination_owner text COLLATE "C",
    mint text COLLATE "C",
    amount numeric(20) NOT NULL,
    received numeric(20),
    PRIMARY KEY (slot, tx_index, ordinal)
) PARTITION BY RANGE (slot);
CREATE INDEX ON asset_transfers (destination_owner, slot, tx_index, ordinal);
CREATE INDEX ON asset_transfers (source_owner, slot, tx_index, ordinal);
-- For SOL an account is its own owner, so the two above serve.
CREATE INDEX ON asset_transfers (destination, slot, tx_index, ordinal) WHERE mint IS NOT NULL;
CREATE INDEX ON asset_transfers (source, slot, tx_index, ordinal) WHERE mint IS NOT NULL;
CALL add_projection('asset_transfers');
"""


def upgrade() -> None:
    op.execute(ADD_PROJECTION)
    op.execute(TABLE)
