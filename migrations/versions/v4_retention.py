"""What retention needs to know, and what it leaves on record."""

from alembic import op

revision = "4"
down_revision = "3"

COLUMNS = """
ALTER TABLE partitions ADD created_at timestamptz NOT NULL DEFAULT now();
ALTER TABLE chains ADD retained_sequence bigint NOT NULL DEFAULT 0;
COMMENT ON COLUMN chains.retained_sequence IS
    'The highest block_checks.sequence that retention removed';
"""


def upgrade() -> None:
    op.execute(COLUMNS)
