"""One table for what is complete, and no more triggers for old services beside new ones.

The blocks' own heights are granted by `prism migrate` afterwards, as the writer does it.
"""

from alembic import op

revision = "20"
down_revision = "19"

COVERAGE = """
CREATE TABLE coverage (
    chain_id bigint,
    subject text COLLATE "C",
    proof text COLLATE "C",
    heights int8multirange NOT NULL,
    PRIMARY KEY (chain_id, subject, proof)
) WITH (fillfactor = 50);
COMMENT ON TABLE coverage IS 'Where each subject is proven; see prism_domain/coverage/grants.py';

INSERT INTO coverage
SELECT chain_id, 'chain', 'parent links',
    int8multirange(int8range(complete_from, complete_through + 1))
FROM chains WHERE complete_from <= complete_through;

INSERT INTO coverage
SELECT chain_id, 'history ' || id,
    CASE batch WHEN -1 THEN 'raw blocks' ELSE 'search by address' END,
    int8multirange(int8range(least(greatest(first, kept_from), last + 1), last + 1)) - (
        SELECT coalesce(range_agg(int8range(height, height + 1)), '{}') FROM history_blocks
        WHERE segment = s.id AND NOT met)
FROM history_segments s;
-- So that no block below a dropped part is granted again.
DELETE FROM history_blocks b USING history_segments s WHERE s.id = segment AND height < kept_from;

INSERT INTO coverage
SELECT chain_id, concat_ws(' ', 'decoder', decoder, edition), proof, heights
FROM decoded_ranges, LATERAL (VALUES ('decoded', covered), ('final', final)) held (proof, heights);

DELETE FROM coverage WHERE isempty(heights);
"""

REPLACED = """
DROP FUNCTION mark_edges, copy_version, meet_history, unmeet_history, void_decoded,
    state_evm_scope, void_evm_payments CASCADE;
DROP PROCEDURE uncover;
ALTER TABLE chains DROP complete_from, DROP complete_through, DROP unproven;
ALTER TABLE block_checks DROP edge, DROP lookback, DROP balance_changes;
ALTER TABLE block_checks RENAME told TO emitted;
ALTER TABLE history_segments DROP kept_from;
ALTER TABLE history_blocks DROP met;
CREATE INDEX ON history_blocks (segment, height);

CREATE TABLE decoder_starts (
    decoder bigint,
    edition integer,
    chain_id bigint,
    asked_from bigint,
    live_from bigint,
    PRIMARY KEY (chain_id, decoder, edition)
);
COMMENT ON TABLE decoder_starts IS 'Where its history was asked from, and where it began to run';
INSERT INTO decoder_starts
SELECT decoder, edition, chain_id, asked_from, live_from FROM decoded_ranges;
DROP TABLE decoded_ranges;
"""

# The first release stated no scope, and never filtered an EVM block.
OLD_DATA = """
UPDATE block_checks SET scope = CASE scope WHEN '' THEN 'all' ELSE '' END
WHERE chain_id > 0 AND scope IN ('', 'unknown');
"""

VIEWS = """
CREATE VIEW watermarks AS
SELECT k.chain_id, lower(heights) AS complete_from, upper(heights) - 1 AS complete_through
FROM chains k LEFT JOIN coverage c
    ON (c.chain_id, subject, proof) = (k.chain_id, 'chain', 'parent links');

CREATE VIEW manifests AS
SELECT 0::bigint AS chain_id, slot AS height, parent_slot AS parent, blockhash AS hash,
    parent_blockhash AS parent_hash, block_time, created_at, rules_version
FROM blocks
UNION ALL
SELECT chain_id, block_number, coalesce(parent_number, greatest(block_number - 1, 0)), block_hash,
    parent_hash, timestamp, created_at, rules_version
FROM evm_blocks;
"""

# The API's role may have been granted the tables one by one.
GRANTS = """
DO $$
DECLARE
    reader text;
BEGIN
    FOR reader IN
        SELECT grantee::regrole::text FROM pg_class, aclexplode(relacl)
        WHERE oid = 'chains'::regclass AND privilege_type = 'SELECT' AND grantee <> 0
    LOOP
        EXECUTE 'GRANT SELECT ON coverage, watermarks, manifests, decoder_starts, '
            || 'alembic_version TO ' || reader;
    END LOOP;
END $$
"""


def upgrade() -> None:
    for statements in (COVERAGE, REPLACED, OLD_DATA, VIEWS, GRANTS):
        op.execute(statements)
