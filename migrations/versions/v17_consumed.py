"""The writers' offsets, so that a database that goes back in time is filled again."""

from alembic import op

revision = "17"
down_revision = "16"

CONSUMED = """
CREATE TABLE consumed (
    topic text COLLATE "C",
    partition integer,
    topic_id text NOT NULL,
    next_offset bigint NOT NULL,
    PRIMARY KEY (topic, partition)
) WITH (fillfactor = 30);
COMMENT ON TABLE consumed IS 'The tables hold all that came before each offset';
"""


def upgrade() -> None:
    op.execute(CONSUMED)
