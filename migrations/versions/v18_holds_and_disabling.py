"""Retention that is held back, disabled webhooks, and finding a transaction's other events."""

from alembic import op

revision = "18"
down_revision = "17"

CHANGES = """
CREATE INDEX ON events (subject);
ALTER TABLE webhooks ADD disabled_at timestamptz;
ALTER TABLE chains ADD retention_hold jsonb;
COMMENT ON COLUMN chains.retention_hold IS 'Why, and since when, an expired partition is kept';
COMMENT ON COLUMN notifier.began_at IS 'A block that was received 30 days before gives no events';
"""


def upgrade() -> None:
    op.execute(CHANGES)
