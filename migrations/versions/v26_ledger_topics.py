"""The outbox from which the ledger goes to its topics, and how far those topics are known."""

from alembic import op

revision = "26"
down_revision = "25"

TABLES = """
CREATE TABLE unpublished (
    chain_id bigint,
    height bigint,
    sequence bigint GENERATED ALWAYS AS IDENTITY,
    happened_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    entry text COLLATE "C",
    withdrawn jsonb,
    PRIMARY KEY (chain_id, height, sequence)
);
COMMENT ON TABLE unpublished IS 'Changes of final entries that the topics have yet to get';
COMMENT ON COLUMN unpublished.entry IS 'Null where only the block''s kept rows may have changed';
COMMENT ON COLUMN unpublished.withdrawn IS 'The entry as it was, if the change removed it';

CREATE TABLE ledger_topics (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    next_offset bigint NOT NULL DEFAULT 0,
    restoring_from bigint,
    ids jsonb NOT NULL DEFAULT '{}'
) WITH (fillfactor = 30);
COMMENT ON TABLE ledger_topics IS 'How the tables stand to the topics that are kept for ever';
COMMENT ON COLUMN ledger_topics.next_offset IS 'Of the books topic; the tables have all before it';
COMMENT ON COLUMN ledger_topics.restoring_from IS 'While this is set, no observation is settled';
COMMENT ON COLUMN ledger_topics.ids IS 'Kafka''s own. A topic that has another was made anew';
INSERT INTO ledger_topics DEFAULT VALUES;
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
        EXECUTE 'GRANT SELECT ON unpublished, ledger_topics TO ' || reader;
    END LOOP;
END $$
"""


def upgrade() -> None:
    for statements in (TABLES, GRANTS):
        op.execute(statements)
