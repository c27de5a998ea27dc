"""Small blocks may pass a large one, and a block that gives no events wakes no notifier."""

from alembic import op

revision = "34"
down_revision = "33"

TABLES = """
ALTER TABLE notifier ADD read_ahead bigint[] NOT NULL DEFAULT '{}';
COMMENT ON COLUMN notifier.read_ahead IS 'Later block events whose wallets have their events';

CREATE FUNCTION wake_for_block() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF NEW.kind = 'withdrawn'
        OR EXISTS (SELECT FROM entries WHERE (chain_id, height) = (NEW.chain_id, NEW.height))
        OR EXISTS (SELECT FROM events WHERE (chain_id, height) = (NEW.chain_id, NEW.height))
        OR EXISTS (TABLE amendments) OR (
            SELECT true FROM deferred_blocks d, LATERAL (
                SELECT FROM block_events JOIN block_checks USING (chain_id, height)
                WHERE block_events.sequence = d.sequence AND whole OFFSET 0) due
            LIMIT 1)
        OR EXISTS (TABLE decoders)
            AND EXISTS (SELECT FROM webhooks, unnest(types) type WHERE type LIKE '%.%.%')
    THEN
        PERFORM pg_notify('prism_block_events', '');
    END IF;
    RETURN NULL;
END $$;
DROP TRIGGER wake_notifier ON block_events;
CREATE TRIGGER wake_notifier AFTER INSERT ON block_events
    FOR EACH ROW EXECUTE FUNCTION wake_for_block();
"""


def upgrade() -> None:
    op.execute(TABLES)
