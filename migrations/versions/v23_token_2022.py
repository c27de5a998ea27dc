"""Which transfers are of Token-2022, whose mints can scale the amounts that wallets show."""

from alembic import op

revision = "23"
down_revision = "22"


def upgrade() -> None:
    op.execute("ALTER TABLE asset_transfers ADD token_2022 boolean")
