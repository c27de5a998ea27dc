"""The ledger: watched wallets' entries, and the balances that nodes gave.

The entries of blocks that are stored already are posted afterwards, as the writer does it.
"""

from alembic import op

revision = "22"
down_revision = "21"

TABLES = """
CREATE TABLE holdings (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    chain_id bigint NOT NULL,
    moved bigint NOT NULL DEFAULT -1,
    checked bigint NOT NULL DEFAULT -1,
    seen_height bigint,
    decimals integer,
    spam boolean NOT NULL DEFAULT false,
    wallet text COLLATE "C" NOT NULL,
    asset text COLLATE "C" NOT NULL,
    account text COLLATE "C" NOT NULL,
    seen_hash text COLLATE "C",
    seen_balance numeric(78),
    UNIQUE (wallet, chain_id, asset, account)
);
CREATE INDEX ON holdings (account) WHERE account <> wallet;
CREATE INDEX ON holdings (chain_id, checked) WHERE moved > checked;
CREATE INDEX ON holdings (chain_id, asset) WHERE moved >= 0 AND asset <> 'native' AND NOT spam;
COMMENT ON TABLE holdings IS 'One asset of a wallet; on Solana, in one token account';
COMMENT ON COLUMN holdings.moved IS 'The height of its highest entry';
COMMENT ON COLUMN holdings.checked IS 'The node has been asked about its entries up to here';
COMMENT ON COLUMN holdings.seen_height IS 'Of a first balance, which is not final yet';

CREATE TABLE observations (
    holding bigint,
    height bigint,
    parent bigint NOT NULL,
    repeats bigint,
    block_time timestamptz,
    created_at timestamptz NOT NULL,
    chain_id bigint NOT NULL,
    differs boolean NOT NULL,
    spam boolean NOT NULL,
    settled boolean NOT NULL,
    balance numeric(78) NOT NULL,
    block_hash text COLLATE "C" NOT NULL,
    PRIMARY KEY (holding, height)
);
CREATE INDEX ON observations (chain_id, height) WHERE NOT settled;
CREATE INDEX ON observations (holding, height) WHERE NOT settled;
COMMENT ON TABLE observations IS 'The balances that nodes gave after final blocks';
COMMENT ON COLUMN observations.settled IS 'The entries since the one before lead to it';

CREATE TABLE entries (
    chain_id bigint,
    height bigint,
    holding bigint,
    since bigint,
    block_time timestamptz,
    tx_index integer NOT NULL,
    ordinal integer NOT NULL,
    decimals integer,
    finalized boolean NOT NULL,
    credit boolean NOT NULL,
    success boolean,
    id text COLLATE "C",
    chain text COLLATE "C" NOT NULL GENERATED ALWAYS AS (
        CASE chain_id WHEN 0 THEN 'solana' ELSE 'evm-' || chain_id::text END) STORED,
    wallet text COLLATE "C" NOT NULL,
    account text COLLATE "C" NOT NULL,
    asset text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    change numeric NOT NULL,
    stated numeric,
    balance numeric,
    block_hash text COLLATE "C" NOT NULL,
    transaction text COLLATE "C",
    counterparty text COLLATE "C",
    payment text COLLATE "C",
    replaces text COLLATE "C",
    memos jsonb NOT NULL DEFAULT '[]',
    "references" jsonb DEFAULT '[]',
    PRIMARY KEY (chain_id, height, id)
);
CREATE INDEX ON entries (holding, height, tx_index, ordinal);
CREATE INDEX ON entries (wallet, chain_id, height, tx_index, ordinal);
CREATE INDEX ON entries (wallet, chain_id, height, tx_index, ordinal) WHERE credit;
CREATE INDEX ON entries (wallet, asset, chain_id, height, tx_index, ordinal);
CREATE INDEX ON entries (chain_id, block_time, height);
CREATE INDEX ON entries (chain_id, height) WHERE NOT finalized;
CREATE INDEX ON entries (holding, height) WHERE kind = 'unexplained';
COMMENT ON TABLE entries IS 'Each movement of a watched wallet''s money; see docs/ledger.md';
COMMENT ON COLUMN entries.holding IS 'Null where the block does not show the account''s balance';
COMMENT ON COLUMN entries.since IS 'An unexplained change came after this height';
COMMENT ON COLUMN entries.stated IS 'What the block says, which a token''s balance can overrule';

CREATE TABLE amendments (
    sequence bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    chain_id bigint NOT NULL,
    height bigint NOT NULL,
    happened_at timestamptz NOT NULL DEFAULT now(),
    hash text COLLATE "C" NOT NULL,
    entry text COLLATE "C" NOT NULL
);
CREATE TRIGGER wake_notifier AFTER INSERT ON amendments
FOR EACH ROW EXECUTE FUNCTION wake_notifier();
COMMENT ON TABLE amendments IS 'Entries that came or went in a final block, and await their events';

ALTER TABLE chains ADD observed_at timestamptz;
COMMENT ON COLUMN chains.observed_at IS 'To the hour, when the reconciler last gave a balance';
ALTER TABLE events ADD credited boolean NOT NULL DEFAULT false;
COMMENT ON COLUMN events.credited IS 'A payment whose money `credit.finalized` has told of';
"""

OLD_DATA = """
INSERT INTO coverage
SELECT chain_id, 'unposted', '', int8multirange(int8range(min(height), max(height) + 1))
FROM block_checks GROUP BY chain_id;

CREATE TEMP TABLE carried ON COMMIT DROP AS
SELECT DISTINCT ON (wallet, asset, account) wallet, account, slot, decimals, post,
    CASE asset WHEN 'SOL' THEN 'native' ELSE asset END AS asset
FROM carried_balances, unnest(ARRAY[account, owner]) wallet
WHERE wallet IN (SELECT address FROM watched_addresses)
ORDER BY wallet, asset, account, slot DESC, tx_index DESC, ordinal DESC;

INSERT INTO holdings (chain_id, wallet, asset, account, decimals)
SELECT 0, wallet, asset, account, decimals FROM carried;
INSERT INTO observations (
    holding, height, parent, created_at, chain_id, differs, spam, settled, balance, block_hash)
SELECT id, slot, slot - 1, now(), 0, false, false, false, post, ''
FROM carried JOIN holdings USING (wallet, asset, account);
DROP TABLE carried_balances;
"""

GRANTS = """
DO $$
DECLARE
    reader text;
BEGIN
    FOR reader IN
        SELECT grantee::regrole::text FROM pg_class, aclexplode(relacl)
        WHERE oid = 'chains'::regclass AND privilege_type = 'SELECT' AND grantee <> 0
    LOOP
        EXECUTE 'GRANT SELECT ON holdings, observations, entries, amendments TO ' || reader;
    END LOOP;
END $$
"""


def upgrade() -> None:
    for statements in (TABLES, OLD_DATA, GRANTS):
        op.execute(statements)
