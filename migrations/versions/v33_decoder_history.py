"""Factories' children, history by address, and rows that outlive their decoder's edition."""

from alembic import op

revision = "33"
down_revision = "32"

TABLES = """
ALTER TABLE decoders ADD parent bigint, ADD adopting_from bigint,
    ADD matched integer NOT NULL DEFAULT 0, ADD unmatched integer NOT NULL DEFAULT 0;
COMMENT ON COLUMN decoders.parent IS 'The decoder whose rows name its contracts';
COMMENT ON COLUMN decoders.adopting_from IS 'Where the first reading of those rows has got to';
COMMENT ON COLUMN decoders.matched IS 'The latest edition that has matched a call or a log';
COMMENT ON COLUMN decoders.unmatched IS 'The latest edition that has met one that it lacks';
UPDATE decoders SET matched = edition
WHERE id IN (SELECT decoder FROM decoded_totals WHERE name LIKE '% %' AND total > 0);

ALTER TABLE decoded_blocks ADD by_address boolean NOT NULL DEFAULT false, ADD inherited jsonb;
COMMENT ON COLUMN decoded_blocks.inherited IS 'By table, the keys of earlier editions'' rows';
CREATE INDEX ON decoded_blocks (decoder, chain_id, height) WHERE counts ? 'unknown';

CREATE TABLE decoder_children (
    decoder bigint,
    height bigint,
    address text COLLATE "C",
    PRIMARY KEY (decoder, height, address)
);
COMMENT ON TABLE decoder_children IS
    'The contracts that a factory has named, and where. They outlast the retention of its rows';
CREATE INDEX ON decoder_children (address);
"""


def upgrade() -> None:
    op.execute(TABLES)
