"""How each chain's finality moves."""

from alembic import op

revision = "15"
down_revision = "14"


def upgrade() -> None:
    op.execute("ALTER TABLE chains ADD finality jsonb NOT NULL DEFAULT '{}'")
