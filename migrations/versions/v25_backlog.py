"""What awaits the reconciler, so that the status need not search the holdings."""

from alembic import op

revision = "25"
down_revision = "24"

COLUMN = """
ALTER TABLE chains ADD backlog jsonb NOT NULL DEFAULT '{}';
COMMENT ON COLUMN chains.backlog IS 'What awaits the reconciler, and since when';
"""


def upgrade() -> None:
    op.execute(COLUMN)
