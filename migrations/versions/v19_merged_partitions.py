"""Lets one partition hold many ranges, and puts right what two releases' writers left together."""

from alembic import op

revision = "19"
down_revision = "18"

CHANGES = """
COMMENT ON TABLE partitions IS
    'The ranges in which retention removes rows. A merged partition holds many';

CREATE TABLE partition_slack (file oid PRIMARY KEY, bytes bigint NOT NULL);
COMMENT ON TABLE partition_slack IS
    'The room that expired rows left in a merged partition, by its file node';

ALTER TABLE decoded_partitions ADD expired_heights int8multirange NOT NULL DEFAULT '{}';
COMMENT ON COLUMN decoded_partitions.expired_heights IS 'Their rows are still to be deleted';
DROP TRIGGER IF EXISTS expire_decoded ON partitions;
DROP FUNCTION IF EXISTS expire_decoded;

DROP PROCEDURE add_projection;
CREATE PROCEDURE partition_like(target text, manifests text) LANGUAGE plpgsql AS $$
DECLARE
    model record;
BEGIN
    FOR model IN
        SELECT target || substr(relname, length(manifests) + 1) AS name,
            pg_get_expr(relpartbound, oid) AS bounds
        FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = manifests::regclass
    LOOP
        CONTINUE WHEN to_regclass(quote_ident(model.name)) IS NOT NULL;
        EXECUTE format('CREATE TABLE %I PARTITION OF %I %s', model.name, target, model.bounds);
    END LOOP;
END $$;
"""

# A writer of a release that had fewer tables opened and dropped ranges in those alone.
REPAIR = r"""
DO $$
DECLARE
    own record;
    leftover record;
BEGIN
    FOR own IN
        SELECT DISTINCT c.oid, relname::text AS name,
            CASE proname WHEN 'note_solana_change' THEN 'blocks' ELSE 'evm_blocks' END AS manifests
        FROM pg_class c JOIN pg_trigger ON tgrelid = c.oid JOIN pg_proc p ON p.oid = tgfoid
        WHERE relkind = 'p' AND relnamespace = to_regnamespace(quote_ident(current_schema()))
            AND proname IN ('note_solana_change', 'note_evm_change')
    LOOP
        FOR leftover IN
            SELECT relname, k.chain_id, named[3]::int8 AS low
            FROM pg_inherits JOIN pg_class ON oid = inhrelid,
                regexp_match(relname, '^' || own.name || '(_(\d+))?_(\d+)$') named, chains k
            WHERE inhparent = own.oid AND k.chain_id = coalesce(named[2]::int8, 0)
                AND named[3]::int8 < retained_from AND NOT EXISTS (
                    SELECT FROM partitions WHERE (chain_id, low) = (k.chain_id, named[3]::int8))
        LOOP
            IF own.name = 'balance_changes' THEN
                EXECUTE format($carry$
                    INSERT INTO carried_balances AS old
                        (account, asset, owner, slot, tx_index, ordinal, decimals, post, proven)
                    SELECT DISTINCT ON (1, 2, 3) account, coalesce(mint, 'SOL'),
                        coalesce(owner, ''), slot, tx_index, ordinal, decimals, post, false
                    FROM %I ORDER BY 1, 2, 3, id DESC
                    ON CONFLICT (account, asset, owner) DO UPDATE
                    SET (slot, tx_index, ordinal, post, proven)
                        = (excluded.slot, excluded.tx_index, excluded.ordinal, excluded.post, false)
                    WHERE excluded.slot > old.slot$carry$, leftover.relname);
            END IF;
            EXECUTE format(
                'INSERT INTO changes SELECT %s, %s, %L, -count(*) FROM %I; DROP TABLE %4$I',
                leftover.chain_id, leftover.low, own.name, leftover.relname);
        END LOOP;
        CALL partition_like(own.name, own.manifests);
    END LOOP;
END $$
"""


def upgrade() -> None:
    for statements in (CHANGES, REPAIR):
        op.execute(statements)
