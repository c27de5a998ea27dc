"""What a block that was found by address was searched for."""

from alembic import op

revision = "32"
down_revision = "31"

MANIFESTS = """
CREATE OR REPLACE VIEW manifests AS
SELECT 0::bigint AS chain_id, slot AS height, parent_slot AS parent, blockhash AS hash,
    parent_blockhash AS parent_hash, block_time, created_at, rules_version, proof, asked_version
FROM blocks
UNION ALL
SELECT chain_id, block_number, coalesce(parent_number, greatest(block_number - 1, 0)), block_hash,
    parent_hash, timestamp, created_at, rules_version, proof, asked_version
FROM evm_blocks
"""


def upgrade() -> None:
    for table in ("blocks", "evm_blocks", "block_checks"):
        op.execute(f"ALTER TABLE {table} ADD asked_version integer NOT NULL DEFAULT 0")
    op.execute(MANIFESTS)
