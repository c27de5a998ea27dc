-- Prism's tables as the migrations leave them, to be read and not run. `make schema` writes this.
-- The writer adds partitions as blocks arrive, and each decoder has a schema of its own.

CREATE TABLE accepted_gaps (
    chain_id bigint NOT NULL,
    first bigint NOT NULL,
    last bigint NOT NULL,
    reason text NOT NULL,
    accepted_at timestamp with time zone NOT NULL,
    PRIMARY KEY (chain_id, first, last)
);

CREATE TABLE accounts (
    slot bigint NOT NULL,
    rent_epoch bigint NOT NULL,
    created_at timestamp with time zone NOT NULL,
    tx_index integer NOT NULL,
    executable boolean NOT NULL,
    pubkey text COLLATE "C" NOT NULL,
    lamports numeric(20,0) NOT NULL,
    PRIMARY KEY (pubkey)
) WITH (fillfactor=80);
CREATE TRIGGER note_delete AFTER DELETE ON accounts REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON accounts REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON accounts REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('0');

CREATE TABLE alembic_version (
    version_num character varying(32) NOT NULL,
    PRIMARY KEY (version_num)
);

-- Entries that came or went in a final block, and await their events
CREATE TABLE amendments (
    sequence bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    chain_id bigint NOT NULL,
    height bigint NOT NULL,
    happened_at timestamp with time zone NOT NULL DEFAULT now(),
    hash text COLLATE "C" NOT NULL,
    entry text COLLATE "C" NOT NULL,
    PRIMARY KEY (sequence)
);
CREATE TRIGGER wake_notifier AFTER INSERT ON amendments FOR EACH ROW EXECUTE FUNCTION wake_notifier();

-- The keys of `prism key add`; see docs/merchants.md
CREATE TABLE api_keys (
    created_at timestamp with time zone NOT NULL DEFAULT now(),
    -- The row stays, so that the API goes on asking for a key
    removed_at timestamp with time zone,
    read_only boolean NOT NULL,
    id text COLLATE "C" NOT NULL,
    -- SHA-256, in hex. The key itself is stored nowhere
    hash text COLLATE "C" NOT NULL,
    -- Null for the operator
    merchant text COLLATE "C",
    PRIMARY KEY (id),
    UNIQUE (hash)
);

CREATE TABLE asset_transfers (
    id bigint NOT NULL,
    slot bigint NOT NULL,
    block_time timestamp with time zone,
    created_at timestamp with time zone NOT NULL,
    tx_index integer NOT NULL,
    ordinal integer NOT NULL,
    decimals integer,
    signature text COLLATE "C" NOT NULL,
    source text COLLATE "C" NOT NULL,
    destination text COLLATE "C" NOT NULL,
    source_owner text COLLATE "C",
    destination_owner text COLLATE "C",
    mint text COLLATE "C",
    amount numeric(20,0) NOT NULL,
    received numeric(20,0),
    rules_version integer NOT NULL DEFAULT 0,
    block_mark integer NOT NULL DEFAULT 0,
    token_2022 boolean,
    PRIMARY KEY (slot, tx_index, ordinal)
) PARTITION BY RANGE (slot);
CREATE INDEX ON asset_transfers USING btree (destination, slot) WHERE mint IS NOT NULL;
CREATE INDEX ON asset_transfers USING btree (destination_owner, slot);
CREATE INDEX ON asset_transfers USING btree (source, slot) WHERE mint IS NOT NULL;
CREATE INDEX ON asset_transfers USING btree (source_owner, slot);
CREATE TRIGGER note_delete AFTER DELETE ON asset_transfers REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON asset_transfers REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON asset_transfers REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('0');

CREATE TABLE balance_changes (
    slot bigint NOT NULL,
    created_at timestamp with time zone NOT NULL,
    id bigint NOT NULL,
    block_time timestamp with time zone,
    tx_index integer NOT NULL,
    rules_version integer NOT NULL DEFAULT 0,
    block_mark integer NOT NULL DEFAULT 0,
    ordinal integer NOT NULL,
    decimals integer NOT NULL,
    success boolean NOT NULL,
    signature text COLLATE "C" NOT NULL,
    account text COLLATE "C" NOT NULL,
    owner text COLLATE "C",
    mint text COLLATE "C",
    pre numeric(20,0) NOT NULL,
    post numeric(20,0) NOT NULL,
    other_credit numeric(20,0),
    PRIMARY KEY (slot, tx_index, ordinal)
) PARTITION BY RANGE (slot);
CREATE INDEX ON balance_changes USING btree (account, COALESCE(mint, 'SOL'::text), id);
CREATE INDEX ON balance_changes USING btree (account, slot, tx_index, ordinal) WHERE other_credit IS NOT NULL AND mint IS NOT NULL;
CREATE INDEX ON balance_changes USING btree (owner, mint, account) WHERE mint IS NOT NULL;
CREATE INDEX ON balance_changes USING btree (owner, slot, tx_index, ordinal);
CREATE INDEX ON balance_changes USING btree (owner, slot, tx_index, ordinal) WHERE other_credit IS NOT NULL;
CREATE TRIGGER note_delete AFTER DELETE ON balance_changes REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON balance_changes REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON balance_changes REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('0');

CREATE TABLE block_checks (
    chain_id bigint NOT NULL,
    height bigint NOT NULL,
    parent bigint NOT NULL,
    -- Rises in the order in which blocks came to have all their event rows
    sequence bigint,
    seen_at timestamp with time zone NOT NULL DEFAULT now(),
    dead_letters integer NOT NULL,
    whole boolean NOT NULL DEFAULT false,
    linked boolean NOT NULL DEFAULT false,
    hash text NOT NULL,
    parent_hash text NOT NULL,
    problem text,
    rules_version integer NOT NULL DEFAULT 0,
    projections text[] NOT NULL DEFAULT '{account,asset-transfer,failed,memo,success,token-transfer,transfer}'::text[],
    scope text NOT NULL DEFAULT ''::text,
    proof text NOT NULL DEFAULT ''::text,
    origin text NOT NULL DEFAULT ''::text,
    -- block_events knows that it is whole. Null for a block that was final before that log began
    emitted boolean DEFAULT false,
    asked_version integer NOT NULL DEFAULT 0,
    PRIMARY KEY (chain_id, height)
);
CREATE INDEX ON block_checks USING btree (chain_id, height) WHERE NOT (whole AND linked);
CREATE INDEX ON block_checks USING btree (chain_id, height) WHERE origin = 'fetch'::text AND scope = 'watched'::text;
CREATE INDEX ON block_checks USING btree (chain_id, height) WHERE problem IS NOT NULL;
CREATE INDEX ON block_checks USING btree (chain_id, height) WHERE whole AND NOT emitted;
CREATE INDEX ON block_checks USING btree (chain_id, parent) WHERE NOT (whole AND linked);
CREATE INDEX ON block_checks USING btree (chain_id, sequence);

CREATE TABLE block_events (
    sequence bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    chain_id bigint NOT NULL,
    height bigint NOT NULL,
    happened_at timestamp with time zone NOT NULL DEFAULT now(),
    kind text NOT NULL,
    hash text COLLATE "C" NOT NULL,
    origin text NOT NULL,
    rules_version integer NOT NULL DEFAULT 0,
    CHECK (kind = ANY (ARRAY['confirmed'::text, 'finalized'::text, 'withdrawn'::text])),
    PRIMARY KEY (sequence)
);
CREATE INDEX ON block_events USING btree (chain_id, height, sequence);
CREATE TRIGGER wake_notifier AFTER INSERT ON block_events FOR EACH ROW EXECUTE FUNCTION wake_for_block();

CREATE TABLE blocks (
    slot bigint NOT NULL,
    parent_slot bigint NOT NULL,
    block_time timestamp with time zone,
    created_at timestamp with time zone NOT NULL,
    dead_letters integer NOT NULL,
    votes integer NOT NULL,
    blockhash text COLLATE "C" NOT NULL,
    parent_blockhash text COLLATE "C" NOT NULL,
    counts jsonb NOT NULL,
    rules_version integer NOT NULL DEFAULT 0,
    projections text[] NOT NULL DEFAULT '{}'::text[],
    scope text COLLATE "C" NOT NULL DEFAULT ''::text,
    proof text COLLATE "C" NOT NULL DEFAULT ''::text,
    origin text COLLATE "C" NOT NULL DEFAULT ''::text,
    kept integer[] NOT NULL DEFAULT '{}'::integer[],
    asked_version integer NOT NULL DEFAULT 0,
    PRIMARY KEY (slot)
) PARTITION BY RANGE (slot);
CREATE INDEX ON blocks USING btree (block_time, slot);
CREATE TRIGGER mark_replaced AFTER UPDATE ON blocks FOR EACH ROW WHEN (old.blockhash <> new.blockhash AND old.rules_version = 0 AND new.rules_version > 0) EXECUTE FUNCTION mark_replaced();
CREATE TRIGGER note_delete AFTER DELETE ON blocks REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON blocks REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON blocks REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('0');

CREATE TABLE chains (
    chain_id bigint NOT NULL,
    genesis text,
    start bigint,
    head bigint,
    tip bigint,
    finalized bigint,
    uncounted boolean NOT NULL DEFAULT false,
    source_gaps jsonb NOT NULL DEFAULT '[]'::jsonb,
    saved_at_us bigint NOT NULL DEFAULT 0,
    retained_from bigint NOT NULL DEFAULT 0,
    indexed bigint,
    gaps jsonb NOT NULL DEFAULT '[]'::jsonb,
    dead_letters bigint NOT NULL DEFAULT 0,
    -- The highest block_checks.sequence that retention removed
    retained_sequence bigint NOT NULL DEFAULT 0,
    -- A revision removed accounts that may have absorbed the records of blocks up to here
    accounts_reset_through bigint NOT NULL DEFAULT '-1'::integer,
    finality jsonb NOT NULL DEFAULT '{}'::jsonb,
    -- Why, and since when, an expired partition is kept
    retention_hold jsonb,
    -- To the hour, when the reconciler last gave a balance
    observed_at timestamp with time zone,
    -- What awaits the reconciler, and since when
    backlog jsonb NOT NULL DEFAULT '{}'::jsonb,
    -- The lowest height that a reorg below finality may have replaced
    reorged_from bigint,
    -- Of the stored block that the node must have again
    reorged_height bigint,
    reorged_hash text,
    PRIMARY KEY (chain_id)
);
CREATE TRIGGER deep_reorg AFTER UPDATE OF reorged_from ON chains FOR EACH ROW WHEN (old.reorged_from IS DISTINCT FROM new.reorged_from) EXECUTE FUNCTION note_deep_reorg();

CREATE TABLE changes (
    chain_id bigint NOT NULL,
    height bigint NOT NULL,
    table_name text NOT NULL,
    delta bigint NOT NULL
);

-- The tables hold all that came before each offset
CREATE TABLE consumed (
    topic text COLLATE "C" NOT NULL,
    partition integer NOT NULL,
    topic_id text NOT NULL,
    next_offset bigint NOT NULL,
    PRIMARY KEY (topic, partition)
) WITH (fillfactor=30);

-- Where each subject is proven; see prism_domain/coverage/grants.py
CREATE TABLE coverage (
    chain_id bigint NOT NULL,
    subject text COLLATE "C" NOT NULL,
    proof text COLLATE "C" NOT NULL,
    heights int8multirange NOT NULL,
    PRIMARY KEY (chain_id, subject, proof)
) WITH (fillfactor=50);

CREATE TABLE dead_letters (
    topic text NOT NULL,
    partition integer NOT NULL,
    "offset" bigint NOT NULL,
    tx_index integer NOT NULL,
    chain_id bigint,
    height bigint,
    reason text NOT NULL,
    payload bytea NOT NULL,
    created_at timestamp with time zone NOT NULL,
    PRIMARY KEY (topic, partition, "offset", tx_index)
);
CREATE INDEX ON dead_letters USING btree (chain_id, height);

-- What a decoder gave for a block. One that gave nothing is removed once it is proven
CREATE TABLE decoded_blocks (
    decoder bigint NOT NULL,
    chain_id bigint NOT NULL,
    height bigint NOT NULL,
    parent bigint NOT NULL,
    revision bigint NOT NULL,
    edition integer NOT NULL,
    transactions integer NOT NULL,
    unread integer NOT NULL,
    whole boolean NOT NULL,
    final boolean NOT NULL,
    state text NOT NULL,
    hash text COLLATE "C" NOT NULL,
    counts jsonb NOT NULL,
    by_address boolean NOT NULL DEFAULT false,
    -- By table, the keys of earlier editions' rows
    inherited jsonb,
    CHECK (state = ANY (ARRAY['stored'::text, 'proven'::text, 'void'::text])),
    PRIMARY KEY (chain_id, height, decoder)
);
CREATE INDEX ON decoded_blocks USING btree (decoder, chain_id, height) WHERE counts ? 'unknown'::text;
CREATE INDEX ON decoded_blocks USING btree (decoder, chain_id, height) WHERE unread > 0;
CREATE INDEX ON decoded_blocks USING btree (state, chain_id) WHERE state <> 'proven'::text;
CREATE TRIGGER total_delete AFTER DELETE ON decoded_blocks REFERENCING OLD TABLE AS removed FOR EACH STATEMENT EXECUTE FUNCTION total_decoded();
CREATE TRIGGER total_insert AFTER INSERT ON decoded_blocks REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION total_decoded();

-- Where someone deleted rows. A queue, so that their open transaction locks nothing of ours
CREATE TABLE decoded_losses (
    decoder bigint NOT NULL,
    chain_id bigint,
    heights int8multirange NOT NULL
);

-- Block events that wait for the rows that a webhook asks for
CREATE TABLE decoded_notices (
    sequence bigint NOT NULL,
    decoder bigint NOT NULL,
    FOREIGN KEY (sequence) REFERENCES block_events(sequence) ON DELETE CASCADE,
    PRIMARY KEY (sequence, decoder)
);
CREATE INDEX ON decoded_notices USING btree (decoder, sequence);

CREATE TABLE decoded_partitions (
    number bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    decoder bigint NOT NULL,
    chain_id bigint NOT NULL,
    low bigint NOT NULL,
    high bigint NOT NULL,
    expired boolean NOT NULL DEFAULT false,
    table_name text COLLATE "C" NOT NULL,
    name text COLLATE "C" GENERATED ALWAYS AS ((('_'::text || "left"(table_name, 40)) || '_'::text) || (number)::text) STORED,
    -- Their rows are still to be deleted
    expired_heights int8multirange NOT NULL DEFAULT '{}'::int8multirange,
    PRIMARY KEY (number),
    UNIQUE (decoder, chain_id, low, table_name)
);

-- Parts of a large block, until all have come
CREATE TABLE decoded_parts (
    copy_id numeric(20,0) NOT NULL,
    part integer NOT NULL,
    stored_at timestamp with time zone NOT NULL DEFAULT now(),
    message bytea NOT NULL,
    PRIMARY KEY (copy_id, part)
);

CREATE TABLE decoded_totals (
    decoder bigint NOT NULL,
    chain_id bigint NOT NULL,
    -- A table and a fit, or unknown, or unread
    name text COLLATE "C" NOT NULL,
    total bigint NOT NULL,
    PRIMARY KEY (decoder, chain_id, name)
) WITH (fillfactor=20);

-- The contracts that a factory has named, and where. They outlast the retention of its rows
CREATE TABLE decoder_children (
    decoder bigint NOT NULL,
    height bigint NOT NULL,
    address text COLLATE "C" NOT NULL,
    PRIMARY KEY (decoder, height, address)
);
CREATE INDEX ON decoder_children USING btree (address);

CREATE TABLE decoder_editions (
    decoder bigint NOT NULL,
    edition integer NOT NULL,
    version integer,
    added_at timestamp with time zone NOT NULL,
    family text NOT NULL,
    chain_id bigint,
    plan bytea NOT NULL,
    source bytea NOT NULL,
    PRIMARY KEY (decoder, edition)
);

-- Where its history was asked from, and where it began to run
CREATE TABLE decoder_starts (
    decoder bigint NOT NULL,
    edition integer NOT NULL,
    chain_id bigint NOT NULL,
    asked_from bigint,
    live_from bigint,
    PRIMARY KEY (chain_id, decoder, edition)
);

CREATE TABLE decoders (
    id bigint NOT NULL,
    name text COLLATE "C" NOT NULL,
    edition integer NOT NULL,
    active boolean NOT NULL,
    dropped boolean NOT NULL,
    -- The edition whose tables exist
    made integer NOT NULL DEFAULT 0,
    -- Those of the rules under which it runs
    versions int4multirange NOT NULL DEFAULT '{}'::int4multirange,
    problem text,
    history_problem text,
    history_failures integer NOT NULL DEFAULT 0,
    history_due timestamp with time zone NOT NULL DEFAULT now(),
    -- The decoder whose rows name its contracts
    parent bigint,
    -- Where the first reading of those rows has got to
    adopting_from bigint,
    -- The latest edition that has matched a call or a log
    matched integer NOT NULL DEFAULT 0,
    -- The latest edition that has met one that it lacks
    unmatched integer NOT NULL DEFAULT 0,
    PRIMARY KEY (id)
);

-- Block events that wait for their rows to be repaired
CREATE TABLE deferred_blocks (
    sequence bigint NOT NULL,
    PRIMARY KEY (sequence)
);

CREATE TABLE deliveries (
    event bigint NOT NULL,
    subject bigint NOT NULL,
    due_at timestamp with time zone NOT NULL DEFAULT now(),
    first_tried_at timestamp with time zone,
    webhook integer NOT NULL,
    failures integer NOT NULL DEFAULT 0,
    attempt_count integer NOT NULL DEFAULT 0,
    state text NOT NULL DEFAULT 'pending'::text,
    attempts jsonb NOT NULL DEFAULT '[]'::jsonb,
    CHECK (state = ANY (ARRAY['pending'::text, 'delivered'::text, 'parked'::text, 'failed'::text, 'superseded'::text])),
    PRIMARY KEY (webhook, event)
) WITH (autovacuum_vacuum_scale_factor=0, autovacuum_vacuum_threshold=20000);
CREATE INDEX ON deliveries USING btree (subject, webhook, event) WHERE state = 'pending'::text;
CREATE INDEX ON deliveries USING btree (webhook, due_at, event) WHERE state = 'pending'::text;
CREATE INDEX ON deliveries USING btree (webhook, failures) WHERE state = 'pending'::text AND failures > 0;
CREATE INDEX ON deliveries USING btree (webhook, state, event) WHERE state <> 'delivered'::text;

-- Each movement of a watched wallet's money; see docs/ledger.md
CREATE TABLE entries (
    chain_id bigint NOT NULL,
    height bigint NOT NULL,
    -- Null where the block does not show the account's balance
    holding bigint,
    -- An unexplained change came after this height
    since bigint,
    block_time timestamp with time zone,
    tx_index integer NOT NULL,
    ordinal integer NOT NULL,
    decimals integer,
    finalized boolean NOT NULL,
    credit boolean NOT NULL,
    success boolean,
    id text COLLATE "C" NOT NULL,
    chain text COLLATE "C" NOT NULL GENERATED ALWAYS AS 
CASE chain_id
    WHEN 0 THEN 'solana'::text
    ELSE ('evm-'::text || (chain_id)::text)
END STORED,
    wallet text COLLATE "C" NOT NULL,
    account text COLLATE "C" NOT NULL,
    asset text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    change numeric NOT NULL,
    -- What the block says, which a token's balance can overrule
    stated numeric,
    balance numeric,
    block_hash text COLLATE "C" NOT NULL,
    transaction text COLLATE "C",
    counterparty text COLLATE "C",
    payment text COLLATE "C",
    replaces text COLLATE "C",
    memos jsonb NOT NULL DEFAULT '[]'::jsonb,
    "references" jsonb DEFAULT '[]'::jsonb,
    PRIMARY KEY (chain_id, height, id)
);
CREATE INDEX ON entries USING btree (chain_id, block_time, height);
CREATE INDEX ON entries USING btree (chain_id, height) WHERE NOT finalized;
CREATE INDEX ON entries USING btree (holding, height) WHERE kind = 'unexplained'::text;
CREATE INDEX ON entries USING btree (holding, height, tx_index, ordinal);
CREATE INDEX ON entries USING btree (wallet, asset, chain_id, height, tx_index, ordinal);
CREATE INDEX ON entries USING btree (wallet, block_time) WHERE "references" IS NULL;
CREATE INDEX ON entries USING btree (wallet, chain_id, height, tx_index, ordinal);
CREATE INDEX ON entries USING btree (wallet, chain_id, height, tx_index, ordinal) WHERE credit;
CREATE INDEX ON entries USING gin ("references" jsonb_path_ops) WITH (fastupdate=off) WHERE "references" <> '[]'::jsonb;
CREATE TRIGGER invoice_entry AFTER INSERT OR UPDATE ON entries FOR EACH ROW WHEN (
        CASE
            WHEN new.chain_id > 0 THEN new.change > 0::numeric OR COALESCE(new.stated, 1::numeric) > 0::numeric
            ELSE new.payment IS NOT NULL AND jsonb_typeof(new."references") = 'array'::text AND new."references" <> '[]'::jsonb
        END) EXECUTE FUNCTION note_invoice_change();
CREATE TRIGGER invoice_entry_gone AFTER DELETE ON entries FOR EACH ROW WHEN (
        CASE
            WHEN old.chain_id > 0 THEN old.change > 0::numeric OR COALESCE(old.stated, 1::numeric) > 0::numeric
            ELSE old.payment IS NOT NULL AND jsonb_typeof(old."references") = 'array'::text AND old."references" <> '[]'::jsonb
        END) EXECUTE FUNCTION note_invoice_change();

CREATE TABLE events (
    sequence bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    made_at timestamp with time zone NOT NULL DEFAULT now(),
    chain_id bigint,
    height bigint,
    -- Shared by the events of one transaction, in whichever block
    subject bigint NOT NULL,
    -- False for a test, and for history that a replay asked for
    in_feed boolean NOT NULL,
    id text COLLATE "C" NOT NULL,
    type text COLLATE "C" NOT NULL,
    hash text COLLATE "C",
    wallet text COLLATE "C",
    account text COLLATE "C",
    asset text COLLATE "C",
    body text NOT NULL,
    -- A payment whose money `credit.finalized` has told of
    credited boolean NOT NULL DEFAULT false,
    PRIMARY KEY (sequence),
    UNIQUE (id)
);
CREATE INDEX ON events USING btree (account, sequence) WHERE account IS NOT NULL;
CREATE INDEX ON events USING btree (chain_id, height);
CREATE INDEX ON events USING btree (chain_id, sequence);
CREATE INDEX ON events USING btree (sequence) WHERE in_feed;
CREATE INDEX ON events USING btree (subject);
CREATE INDEX ON events USING btree (type, sequence);
CREATE INDEX ON events USING btree (wallet, sequence);

CREATE TABLE evm_accounts (
    chain_id bigint NOT NULL,
    block_number bigint NOT NULL,
    first_block bigint NOT NULL,
    first_seen timestamp with time zone NOT NULL,
    last_seen timestamp with time zone NOT NULL,
    address text COLLATE "C" NOT NULL,
    transaction_count numeric(20,0),
    PRIMARY KEY (chain_id, address)
);
CREATE INDEX ON evm_accounts USING btree (chain_id, block_number);
CREATE INDEX ON evm_accounts USING btree (chain_id, first_block);
CREATE TRIGGER note_delete AFTER DELETE ON evm_accounts REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON evm_accounts REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON evm_accounts REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('0');

CREATE TABLE evm_blocks (
    chain_id bigint NOT NULL,
    block_number bigint NOT NULL,
    "timestamp" timestamp with time zone NOT NULL,
    created_at timestamp with time zone NOT NULL,
    transaction_count integer NOT NULL,
    dead_letters integer NOT NULL,
    block_hash text COLLATE "C" NOT NULL,
    parent_hash text COLLATE "C" NOT NULL,
    gas_used numeric(20,0),
    gas_limit numeric(20,0),
    base_fee_per_gas numeric(78,0),
    counts jsonb NOT NULL,
    rules_version integer NOT NULL DEFAULT 0,
    projections text[] NOT NULL DEFAULT '{}'::text[],
    scope text COLLATE "C" NOT NULL DEFAULT ''::text,
    proof text COLLATE "C" NOT NULL DEFAULT ''::text,
    origin text COLLATE "C" NOT NULL DEFAULT ''::text,
    kept integer[] NOT NULL DEFAULT '{}'::integer[],
    odd text[],
    parent_number bigint,
    oddities integer,
    left_out integer,
    asked_version integer NOT NULL DEFAULT 0,
    PRIMARY KEY (chain_id, block_number)
) PARTITION BY RANGE (chain_id, block_number);
CREATE INDEX ON evm_blocks USING btree (chain_id, "timestamp", block_number);
CREATE TRIGGER note_delete AFTER DELETE ON evm_blocks REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON evm_blocks REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON evm_blocks REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('0');

CREATE TABLE evm_failed_transactions (
    chain_id bigint NOT NULL,
    block_number bigint NOT NULL,
    "timestamp" timestamp with time zone NOT NULL,
    created_at timestamp with time zone NOT NULL,
    tx_index integer NOT NULL,
    block_hash text COLLATE "C" NOT NULL,
    tx_hash text COLLATE "C" NOT NULL,
    from_address text COLLATE "C",
    to_address text COLLATE "C",
    value numeric(78,0),
    status boolean,
    gas_used numeric(20,0),
    effective_gas_price numeric(78,0),
    tx_type integer,
    nonce numeric(20,0),
    rules_version integer NOT NULL DEFAULT 0,
    l1_fee numeric(78,0),
    blob_fee numeric(78,0),
    fee numeric(78,0),
    odd text[],
    PRIMARY KEY (chain_id, block_number, tx_index)
) PARTITION BY RANGE (chain_id, block_number);
CREATE INDEX ON evm_failed_transactions USING btree (from_address, chain_id, block_number, tx_index);
CREATE INDEX ON evm_failed_transactions USING btree (to_address, chain_id, block_number, tx_index);
CREATE INDEX ON evm_failed_transactions USING btree (tx_hash);
CREATE TRIGGER note_delete AFTER DELETE ON evm_failed_transactions REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON evm_failed_transactions REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON evm_failed_transactions REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('0');

CREATE TABLE evm_internal_transfers (
    chain_id bigint NOT NULL,
    block_number bigint NOT NULL,
    "timestamp" timestamp with time zone NOT NULL,
    created_at timestamp with time zone NOT NULL,
    tx_index integer NOT NULL,
    rules_version integer NOT NULL DEFAULT 0,
    ordinal integer NOT NULL,
    block_hash text COLLATE "C" NOT NULL,
    tx_hash text COLLATE "C" NOT NULL,
    call_type text COLLATE "C" NOT NULL,
    from_address text COLLATE "C" NOT NULL,
    to_address text COLLATE "C" NOT NULL,
    value numeric(78,0) NOT NULL,
    PRIMARY KEY (chain_id, block_number, tx_index, ordinal)
) PARTITION BY RANGE (chain_id, block_number);
CREATE INDEX ON evm_internal_transfers USING btree (from_address, chain_id, block_number, tx_index, ordinal);
CREATE INDEX ON evm_internal_transfers USING btree (to_address, chain_id, block_number, tx_index, ordinal);
CREATE TRIGGER note_delete AFTER DELETE ON evm_internal_transfers REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON evm_internal_transfers REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON evm_internal_transfers REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('0');

CREATE TABLE evm_large_transfers (
    chain_id bigint NOT NULL,
    block_number bigint NOT NULL,
    "timestamp" timestamp with time zone NOT NULL,
    created_at timestamp with time zone NOT NULL,
    tx_index integer NOT NULL,
    block_hash text COLLATE "C" NOT NULL,
    tx_hash text COLLATE "C" NOT NULL,
    from_address text COLLATE "C",
    to_address text COLLATE "C",
    value numeric(78,0) NOT NULL,
    rules_version integer NOT NULL DEFAULT 0,
    PRIMARY KEY (chain_id, block_number, tx_index)
) PARTITION BY RANGE (chain_id, block_number);
CREATE INDEX ON evm_large_transfers USING btree (chain_id, value, block_number, tx_index);
CREATE INDEX ON evm_large_transfers USING btree (from_address, chain_id, value, block_number, tx_index);
CREATE INDEX ON evm_large_transfers USING btree (to_address, chain_id, value, block_number, tx_index);
CREATE TRIGGER note_delete AFTER DELETE ON evm_large_transfers REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON evm_large_transfers REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON evm_large_transfers REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('0');

CREATE TABLE evm_successful_transactions (
    chain_id bigint NOT NULL,
    block_number bigint NOT NULL,
    "timestamp" timestamp with time zone NOT NULL,
    created_at timestamp with time zone NOT NULL,
    tx_index integer NOT NULL,
    block_hash text COLLATE "C" NOT NULL,
    tx_hash text COLLATE "C" NOT NULL,
    from_address text COLLATE "C",
    to_address text COLLATE "C",
    value numeric(78,0),
    status boolean,
    gas_used numeric(20,0),
    effective_gas_price numeric(78,0),
    tx_type integer,
    nonce numeric(20,0),
    rules_version integer NOT NULL DEFAULT 0,
    l1_fee numeric(78,0),
    blob_fee numeric(78,0),
    fee numeric(78,0),
    odd text[],
    PRIMARY KEY (chain_id, block_number, tx_index)
) PARTITION BY RANGE (chain_id, block_number);
CREATE INDEX ON evm_successful_transactions USING btree (from_address, chain_id, block_number, tx_index);
CREATE INDEX ON evm_successful_transactions USING btree (to_address, chain_id, block_number, tx_index);
CREATE INDEX ON evm_successful_transactions USING btree (tx_hash);
CREATE TRIGGER note_delete AFTER DELETE ON evm_successful_transactions REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON evm_successful_transactions REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON evm_successful_transactions REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('0');

CREATE TABLE evm_token_hints (
    chain_id bigint NOT NULL,
    block_number bigint NOT NULL,
    "timestamp" timestamp with time zone NOT NULL,
    created_at timestamp with time zone NOT NULL,
    log_index bigint NOT NULL,
    tx_index integer NOT NULL,
    rules_version integer NOT NULL DEFAULT 0,
    block_hash text COLLATE "C" NOT NULL,
    tx_hash text COLLATE "C" NOT NULL,
    token_address text COLLATE "C" NOT NULL,
    to_address text COLLATE "C" NOT NULL,
    event text COLLATE "C" NOT NULL,
    PRIMARY KEY (chain_id, block_number, tx_index, log_index, to_address)
) PARTITION BY RANGE (chain_id, block_number);
CREATE INDEX ON evm_token_hints USING btree (to_address, chain_id, block_number, tx_index, log_index);
CREATE TRIGGER note_delete AFTER DELETE ON evm_token_hints REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON evm_token_hints REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON evm_token_hints REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('0');

CREATE TABLE evm_token_transfers (
    chain_id bigint NOT NULL,
    block_number bigint NOT NULL,
    "timestamp" timestamp with time zone NOT NULL,
    created_at timestamp with time zone NOT NULL,
    tx_index integer NOT NULL,
    block_hash text COLLATE "C" NOT NULL,
    tx_hash text COLLATE "C" NOT NULL,
    from_address text COLLATE "C" NOT NULL,
    to_address text COLLATE "C",
    value numeric(78,0) NOT NULL,
    log_index bigint NOT NULL,
    token_address text COLLATE "C" NOT NULL,
    rules_version integer NOT NULL DEFAULT 0,
    PRIMARY KEY (chain_id, block_number, tx_index, log_index)
) PARTITION BY RANGE (chain_id, block_number);
CREATE INDEX ON evm_token_transfers USING btree (from_address, chain_id, block_number, tx_index, log_index);
CREATE INDEX ON evm_token_transfers USING btree (to_address, chain_id, block_number, tx_index, log_index);
CREATE INDEX ON evm_token_transfers USING btree (token_address, chain_id, block_number, tx_index, log_index);
CREATE TRIGGER note_delete AFTER DELETE ON evm_token_transfers REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON evm_token_transfers REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON evm_token_transfers REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('0');

CREATE TABLE evm_withdrawals (
    chain_id bigint NOT NULL,
    block_number bigint NOT NULL,
    "timestamp" timestamp with time zone NOT NULL,
    created_at timestamp with time zone NOT NULL,
    rules_version integer NOT NULL DEFAULT 0,
    ordinal integer NOT NULL,
    block_hash text COLLATE "C" NOT NULL,
    withdrawal_index numeric(20,0) NOT NULL,
    validator_index numeric(20,0) NOT NULL,
    to_address text COLLATE "C" NOT NULL,
    value numeric(78,0) NOT NULL,
    PRIMARY KEY (chain_id, block_number, ordinal)
) PARTITION BY RANGE (chain_id, block_number);
CREATE INDEX ON evm_withdrawals USING btree (to_address, chain_id, block_number, ordinal);
CREATE TRIGGER note_delete AFTER DELETE ON evm_withdrawals REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON evm_withdrawals REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON evm_withdrawals REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_evm_change('0');

CREATE TABLE failed_transactions (
    id bigint NOT NULL,
    slot bigint NOT NULL,
    fee bigint NOT NULL,
    block_time timestamp with time zone,
    created_at timestamp with time zone NOT NULL,
    tx_index integer NOT NULL,
    signature text COLLATE "C" NOT NULL,
    fee_payer text COLLATE "C" NOT NULL,
    fee_payer_balance numeric(20,0) NOT NULL,
    error text COLLATE "C" NOT NULL,
    program text COLLATE "C",
    rules_version integer NOT NULL DEFAULT 0,
    block_mark integer NOT NULL DEFAULT 0,
    reference text COLLATE "C",
    PRIMARY KEY (slot, tx_index)
) PARTITION BY RANGE (slot);
CREATE INDEX ON failed_transactions USING btree (fee_payer, slot);
CREATE INDEX ON failed_transactions USING btree (program, slot);
CREATE INDEX ON failed_transactions USING btree (reference, slot) WHERE reference IS NOT NULL;
CREATE INDEX ON failed_transactions USING hash (signature);
CREATE TRIGGER note_delete AFTER DELETE ON failed_transactions REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON failed_transactions REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON failed_transactions REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('0');

-- The finalized chain by hash. An empty hash says that it has no block where one is stored
CREATE TABLE final_blocks (
    chain_id bigint NOT NULL,
    height bigint NOT NULL,
    -- Its manifest was seen, so its parent is listed too
    stored boolean NOT NULL DEFAULT false,
    mark integer NOT NULL GENERATED ALWAYS AS block_mark(hash) STORED,
    hash text COLLATE "C" NOT NULL,
    PRIMARY KEY (chain_id, height)
);
CREATE INDEX ON final_blocks USING btree (chain_id, height) WHERE NOT stored;

CREATE TABLE history_blocks (
    chain_id bigint NOT NULL,
    height bigint NOT NULL,
    segment bigint NOT NULL,
    PRIMARY KEY (chain_id, height, segment)
);
CREATE INDEX ON history_blocks USING btree (segment, height);

CREATE TABLE history_requests (
    -- The version of the rules that asked
    request integer NOT NULL,
    evm boolean,
    chain_id bigint,
    first bigint,
    -- Blocks above it came with the wallets on the list
    top bigint,
    state text NOT NULL DEFAULT 'waiting'::text,
    detail text,
    progress real NOT NULL DEFAULT 0,
    failures integer NOT NULL DEFAULT 0,
    saved_at_us bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (request)
);
CREATE INDEX ON history_requests USING btree (request) WHERE state = ANY (ARRAY['waiting'::text, 'running'::text, 'retrying'::text]);

CREATE TABLE history_segments (
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    request integer NOT NULL,
    -- -1 for raw blocks, which serve all the wallets
    batch integer NOT NULL,
    chain_id bigint NOT NULL,
    first bigint NOT NULL,
    last bigint NOT NULL,
    listed_at integer NOT NULL,
    final boolean NOT NULL,
    projections text[] NOT NULL,
    PRIMARY KEY (id),
    UNIQUE (request, batch, last)
);

CREATE TABLE history_wallets (
    -- watched_addresses.id
    entry bigint NOT NULL,
    request integer NOT NULL,
    batch integer NOT NULL,
    PRIMARY KEY (entry, request)
);
CREATE INDEX ON history_wallets USING btree (request, batch);

-- One asset of a wallet; on Solana, in one token account
CREATE TABLE holdings (
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    chain_id bigint NOT NULL,
    -- The height of its highest entry
    moved bigint NOT NULL DEFAULT '-1'::integer,
    -- The node has been asked about its entries up to here
    checked bigint NOT NULL DEFAULT '-1'::integer,
    -- Of a first balance, which is not final yet
    seen_height bigint,
    decimals integer,
    spam boolean NOT NULL DEFAULT false,
    wallet text COLLATE "C" NOT NULL,
    asset text COLLATE "C" NOT NULL,
    account text COLLATE "C" NOT NULL,
    seen_hash text COLLATE "C",
    seen_balance numeric(78,0),
    PRIMARY KEY (id),
    UNIQUE (wallet, chain_id, asset, account)
);
CREATE INDEX ON holdings USING btree (account) WHERE account <> wallet;
CREATE INDEX ON holdings USING btree (chain_id, asset) WHERE moved >= 0 AND asset <> 'native'::text AND NOT spam;
CREATE INDEX ON holdings USING btree (chain_id, checked) WHERE moved > checked;

-- Invoices of which an entry has come, changed or gone
CREATE TABLE invoice_changes (
    sequence bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    invoice bigint NOT NULL,
    PRIMARY KEY (sequence)
);
CREATE TRIGGER wake_notifier AFTER INSERT ON invoice_changes FOR EACH ROW EXECUTE FUNCTION wake_notifier();

CREATE TABLE invoice_ways (
    invoice bigint NOT NULL,
    chain_id bigint NOT NULL,
    place integer NOT NULL,
    decimals integer,
    wallet text COLLATE "C" NOT NULL,
    asset text COLLATE "C" NOT NULL,
    amount numeric(78,0) NOT NULL,
    FOREIGN KEY (invoice) REFERENCES invoices(number) ON DELETE CASCADE,
    PRIMARY KEY (invoice, place)
);
CREATE INDEX ON invoice_ways USING btree (wallet);

-- What merchants have asked to be paid; see docs/invoices.md
CREATE TABLE invoices (
    number bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    created_at timestamp with time zone NOT NULL DEFAULT now(),
    expires_at timestamp with time zone NOT NULL,
    ended_at timestamp with time zone,
    -- From then on, it awaits a proof or a token's balance
    due_at timestamp with time zone,
    rules_version integer NOT NULL,
    revision bigint NOT NULL DEFAULT 0,
    id text COLLATE "C" NOT NULL,
    "order" text COLLATE "C" NOT NULL,
    merchant text COLLATE "C",
    status text COLLATE "C" NOT NULL DEFAULT 'open'::text,
    reference text COLLATE "C",
    pay_url text NOT NULL,
    -- Recent entries that its deposit addresses had before it
    earlier text[] NOT NULL,
    -- The terms as they were given, with tolerance and metadata
    asked jsonb NOT NULL,
    -- What has come, as the notifier last worked it out
    money jsonb,
    reasons jsonb NOT NULL DEFAULT '[]'::jsonb,
    CHECK (status = ANY (ARRAY['open'::text, 'confirming'::text, 'closing'::text, 'paid'::text, 'expired'::text, 'cancelled'::text])),
    PRIMARY KEY (number),
    UNIQUE (id),
    UNIQUE (reference)
);
CREATE INDEX ON invoices USING btree (due_at, number) WHERE due_at IS NOT NULL;
CREATE INDEX ON invoices USING btree (jsonb_path_query_array(asked, '$."accept"[*][0]'::jsonpath)) WHERE ended_at IS NULL;
CREATE INDEX ON invoices USING btree (merchant, status, number) WHERE merchant IS NOT NULL;
CREATE INDEX ON invoices USING btree (status, number);
CREATE UNIQUE INDEX ON invoices USING btree ("order", COALESCE(merchant, ''::text));

-- Expired blocks that have kept rows, or that tell the time
CREATE TABLE kept_blocks (
    chain_id bigint NOT NULL,
    height bigint NOT NULL,
    block_time timestamp with time zone,
    rules_version integer NOT NULL,
    mark integer NOT NULL GENERATED ALWAYS AS block_mark(hash) STORED,
    final boolean NOT NULL,
    whole boolean NOT NULL,
    hash text COLLATE "C" NOT NULL,
    projections text[] NOT NULL,
    PRIMARY KEY (chain_id, height)
);
CREATE INDEX ON kept_blocks USING btree (chain_id, block_time, height);

CREATE TABLE large_transfers (
    id bigint NOT NULL,
    slot bigint NOT NULL,
    block_time timestamp with time zone,
    created_at timestamp with time zone NOT NULL,
    tx_index integer NOT NULL,
    signature text COLLATE "C" NOT NULL,
    lamports numeric(20,0) NOT NULL,
    amount numeric(20,9) NOT NULL GENERATED ALWAYS AS (lamports * 0.000000001) STORED,
    sender text COLLATE "C" NOT NULL,
    receiver text COLLATE "C",
    rules_version integer NOT NULL DEFAULT 0,
    block_mark integer NOT NULL DEFAULT 0,
    PRIMARY KEY (slot, tx_index)
) PARTITION BY RANGE (slot);
CREATE INDEX ON large_transfers USING btree (lamports, slot, tx_index);
CREATE INDEX ON large_transfers USING btree (receiver, lamports, slot, tx_index);
CREATE INDEX ON large_transfers USING btree (sender, lamports, slot, tx_index);
CREATE TRIGGER note_delete AFTER DELETE ON large_transfers REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON large_transfers REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON large_transfers REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('0');

-- How the tables stand to the topics that are kept for ever
CREATE TABLE ledger_topics (
    single boolean NOT NULL DEFAULT true,
    -- Of the books topic; the tables have all before it
    next_offset bigint NOT NULL DEFAULT 0,
    -- While this is set, no observation is settled
    restoring_from bigint,
    -- Kafka's own. A topic that has another was made anew
    ids jsonb NOT NULL DEFAULT '{}'::jsonb,
    CHECK (single),
    PRIMARY KEY (single)
) WITH (fillfactor=30);

CREATE TABLE lost_offsets (
    topic text NOT NULL,
    partition integer NOT NULL,
    first_offset bigint NOT NULL,
    last_offset bigint NOT NULL,
    noticed_at timestamp with time zone NOT NULL,
    PRIMARY KEY (topic, partition, first_offset)
);

CREATE TABLE memos (
    id bigint NOT NULL,
    slot bigint NOT NULL,
    created_at timestamp with time zone NOT NULL,
    tx_index integer NOT NULL,
    ordinal integer NOT NULL,
    success boolean NOT NULL,
    signature text COLLATE "C" NOT NULL,
    memo text COLLATE "C" NOT NULL,
    memo_bytes bytea,
    rules_version integer NOT NULL DEFAULT 0,
    block_mark integer NOT NULL DEFAULT 0,
    PRIMARY KEY (slot, tx_index, ordinal)
) PARTITION BY RANGE (slot);
CREATE INDEX ON memos USING btree ("left"(memo, 64), slot, tx_index, ordinal);
CREATE TRIGGER note_delete AFTER DELETE ON memos REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON memos REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON memos REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('0');

-- The merchants that an event concerns
CREATE TABLE merchant_events (
    event bigint NOT NULL,
    -- False for history that a replay asked for
    in_feed boolean NOT NULL,
    merchant text COLLATE "C" NOT NULL,
    -- The merchant's own, for the wallet
    label text,
    PRIMARY KEY (event, merchant)
);
CREATE INDEX ON merchant_events USING btree (merchant, event) WHERE in_feed;

CREATE TABLE notifier (
    single boolean NOT NULL DEFAULT true,
    -- A block that was received 30 days before gives no events
    began_at timestamp with time zone NOT NULL DEFAULT now(),
    -- Of block_events; the other two are of events
    read_through bigint NOT NULL DEFAULT 0,
    published_through bigint NOT NULL DEFAULT 0,
    expired_through bigint NOT NULL DEFAULT 0,
    private_hosts text NOT NULL DEFAULT ''::text,
    -- Later block events whose wallets have their events
    read_ahead bigint[] NOT NULL DEFAULT '{}'::bigint[],
    CHECK (single),
    PRIMARY KEY (single)
);

-- The balances that nodes gave after final blocks
CREATE TABLE observations (
    holding bigint NOT NULL,
    height bigint NOT NULL,
    parent bigint NOT NULL,
    repeats bigint,
    block_time timestamp with time zone,
    created_at timestamp with time zone NOT NULL,
    chain_id bigint NOT NULL,
    differs boolean NOT NULL,
    spam boolean NOT NULL,
    -- The entries since the one before lead to it
    settled boolean NOT NULL,
    balance numeric(78,0) NOT NULL,
    block_hash text COLLATE "C" NOT NULL,
    PRIMARY KEY (holding, height)
);
CREATE INDEX ON observations USING btree (chain_id, height) WHERE NOT settled;
CREATE INDEX ON observations USING btree (holding, height) WHERE NOT settled;

-- The room that expired rows left in a merged partition, by its file node
CREATE TABLE partition_slack (
    file oid NOT NULL,
    bytes bigint NOT NULL,
    PRIMARY KEY (file)
);

-- The ranges in which retention removes rows. A merged partition holds many
CREATE TABLE partitions (
    chain_id bigint NOT NULL,
    low bigint NOT NULL,
    high bigint NOT NULL,
    created_at timestamp with time zone NOT NULL DEFAULT now(),
    PRIMARY KEY (chain_id, low)
);

-- Those that wait to be handed out. Pools may overlap
CREATE TABLE pool_addresses (
    owner text COLLATE "C" NOT NULL,
    pool integer NOT NULL,
    place integer NOT NULL,
    address text COLLATE "C" NOT NULL,
    PRIMARY KEY (owner, pool, place)
) WITH (autovacuum_vacuum_scale_factor=0, autovacuum_vacuum_threshold=2000);
CREATE INDEX ON pool_addresses USING btree (address);

-- The extended public key whose children are a pool's addresses
CREATE TABLE pool_keys (
    pool integer NOT NULL,
    -- The first child that has not been derived
    next_place bigint NOT NULL,
    public_key bytea NOT NULL,
    chain_code bytea NOT NULL,
    PRIMARY KEY (pool)
);
CREATE POLICY writers ON pool_keys USING (has_any_column_privilege('pool_keys'::regclass::oid, 'INSERT, UPDATE'::text));

CREATE TABLE pools (
    id text COLLATE "C" NOT NULL,
    number integer NOT NULL GENERATED ALWAYS AS IDENTITY,
    created_at timestamp with time zone NOT NULL DEFAULT now(),
    -- A merchant's name, or empty for the operator
    owner text COLLATE "C" NOT NULL,
    first_address text COLLATE "C" NOT NULL,
    -- How many addresses its file gave. Null for an xpub
    size integer,
    -- From its xpub to an address, such as 0/i. Null for a file
    path text,
    CHECK ((size IS NULL) <> (path IS NULL)),
    PRIMARY KEY (id),
    UNIQUE (number)
);
CREATE INDEX ON pools USING btree (owner, number);

CREATE TABLE reports (
    -- -1 for a report that is of no one chain
    chain_id bigint NOT NULL,
    heard_at timestamp with time zone NOT NULL DEFAULT now(),
    stage text COLLATE "C" NOT NULL,
    process text COLLATE "C" NOT NULL,
    report jsonb NOT NULL DEFAULT '{}'::jsonb,
    PRIMARY KEY (stage, chain_id, process)
);

CREATE TABLE revisions (
    chain_id bigint NOT NULL,
    height bigint NOT NULL,
    revision bigint NOT NULL,
    -- The latest revision that is known to be a withdrawal
    withdrawal bigint,
    -- The hash of a block that was final before that log
    before_events text,
    PRIMARY KEY (chain_id, height)
);

CREATE TABLE row_totals (
    chain_id bigint NOT NULL,
    table_name text NOT NULL,
    total bigint NOT NULL,
    PRIMARY KEY (chain_id, table_name)
);

-- A copy of the control topic. Thresholds are null in a version that does not set them
CREATE TABLE rule_versions (
    version integer NOT NULL,
    lookback boolean NOT NULL,
    created_at timestamp with time zone NOT NULL,
    record bytea NOT NULL,
    large_transfer_lamports numeric,
    evm_large_transfer_wei numeric,
    -- Shared by the parts of one long change of the list
    change numeric(20,0),
    -- Null before the first refractor started
    balance_changes text,
    listed integer NOT NULL DEFAULT 0,
    PRIMARY KEY (version)
);
CREATE INDEX ON rule_versions USING btree (change) WHERE change IS NOT NULL;
CREATE INDEX ON rule_versions USING btree (version) WHERE large_transfer_lamports IS NOT NULL;

CREATE TABLE short_blocks (
    chain_id bigint NOT NULL,
    height bigint NOT NULL,
    hash text NOT NULL,
    most_votes integer NOT NULL,
    PRIMARY KEY (chain_id, height, hash)
);

CREATE TABLE transactions (
    slot bigint NOT NULL,
    fee bigint NOT NULL,
    block_time timestamp with time zone,
    created_at timestamp with time zone NOT NULL,
    tx_index integer NOT NULL,
    success boolean NOT NULL DEFAULT true,
    signature text COLLATE "C" NOT NULL,
    fee_payer text COLLATE "C" NOT NULL,
    fee_payer_balance numeric(20,0) NOT NULL,
    rules_version integer NOT NULL DEFAULT 0,
    block_mark integer NOT NULL DEFAULT 0,
    PRIMARY KEY (slot, tx_index)
) PARTITION BY RANGE (slot);
CREATE INDEX ON transactions USING btree (fee_payer, slot);
CREATE INDEX ON transactions USING hash (signature);
CREATE TRIGGER note_delete AFTER DELETE ON transactions REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON transactions REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON transactions REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('0');

CREATE TABLE transfer_references (
    slot bigint NOT NULL,
    created_at timestamp with time zone NOT NULL,
    tx_index integer NOT NULL,
    rules_version integer NOT NULL DEFAULT 0,
    block_mark integer NOT NULL DEFAULT 0,
    ordinal integer NOT NULL,
    place integer NOT NULL,
    signature text COLLATE "C" NOT NULL,
    reference text COLLATE "C" NOT NULL,
    PRIMARY KEY (slot, tx_index, ordinal, place)
) PARTITION BY RANGE (slot);
CREATE INDEX ON transfer_references USING btree (reference, slot, tx_index, ordinal, place);
CREATE TRIGGER note_delete AFTER DELETE ON transfer_references REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('-1');
CREATE TRIGGER note_insert AFTER INSERT ON transfer_references REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('1');
CREATE TRIGGER note_update AFTER UPDATE ON transfer_references REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION note_solana_change('0');

-- Changes of final entries that the topics have yet to get
CREATE TABLE unpublished (
    chain_id bigint NOT NULL,
    height bigint NOT NULL,
    sequence bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    happened_at timestamp with time zone NOT NULL DEFAULT clock_timestamp(),
    -- Null where only the block's kept rows may have changed
    entry text COLLATE "C",
    -- The entry as it was, if the change removed it
    withdrawn jsonb,
    PRIMARY KEY (chain_id, height, sequence)
);

-- Deposit addresses that no other order may get, for ever
CREATE TABLE used_addresses (
    address text COLLATE "C" NOT NULL,
    used_at timestamp with time zone NOT NULL DEFAULT now(),
    -- Null if the invoice named the address itself
    pool integer,
    place integer,
    owner text COLLATE "C" NOT NULL,
    -- Null if it was skipped, since it showed earlier use
    "order" text COLLATE "C",
    PRIMARY KEY (address)
);
CREATE UNIQUE INDEX ON used_addresses USING btree (owner, "order") WHERE pool IS NOT NULL;

-- Listed from version `added` until before `removed`, and in every later lookback
CREATE TABLE watched_addresses (
    address text COLLATE "C" NOT NULL,
    added integer NOT NULL,
    removed integer,
    id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    -- 0 for Solana, and for every EVM chain
    chain_id bigint NOT NULL DEFAULT 0,
    source text NOT NULL DEFAULT 'environment'::text,
    label text,
    -- Null for the operator
    merchant text COLLATE "C",
    PRIMARY KEY (id)
);
CREATE INDEX ON watched_addresses USING btree (added, address) WHERE removed IS NULL;
CREATE INDEX ON watched_addresses USING btree (address) WHERE removed IS NOT NULL;
CREATE INDEX ON watched_addresses USING btree (address) WHERE source = 'environment'::text AND removed IS NULL;
CREATE INDEX ON watched_addresses USING btree (merchant, added, address) WHERE removed IS NULL AND merchant IS NOT NULL;
CREATE INDEX ON watched_addresses USING btree (starts_with(address, '0x'::text), chain_id, added, address) WHERE removed IS NULL;
CREATE UNIQUE INDEX ON watched_addresses USING btree (address, chain_id, source, COALESCE(merchant, ''::text)) WHERE removed IS NULL;

CREATE TABLE webhook_secrets (
    webhook integer NOT NULL,
    url text NOT NULL,
    secret text NOT NULL,
    former text,
    former_until timestamp with time zone,
    FOREIGN KEY (webhook) REFERENCES webhooks(number) ON DELETE CASCADE,
    PRIMARY KEY (webhook)
);
CREATE POLICY writers ON webhook_secrets USING (has_any_column_privilege('webhook_secrets'::regclass::oid, 'INSERT, UPDATE'::text));

CREATE TABLE webhooks (
    id text COLLATE "C" NOT NULL,
    number integer NOT NULL GENERATED ALWAYS AS IDENTITY,
    created_at timestamp with time zone NOT NULL DEFAULT now(),
    -- Only its origin; the whole is in webhook_secrets
    url text NOT NULL,
    types text[] NOT NULL,
    wallet text COLLATE "C",
    asset text COLLATE "C",
    chain_id bigint,
    failures integer NOT NULL DEFAULT 0,
    last_error text,
    paused_until timestamp with time zone NOT NULL DEFAULT now(),
    probed_at timestamp with time zone NOT NULL DEFAULT now(),
    swept_at timestamp with time zone NOT NULL DEFAULT '1970-01-01 00:00:00+00'::timestamp with time zone,
    replay jsonb,
    disabled_at timestamp with time zone,
    -- Null for the operator, who gets every merchant's events
    merchant text COLLATE "C",
    -- A merchant chose its URL, so it reaches no private host
    public_only boolean NOT NULL DEFAULT false,
    PRIMARY KEY (id),
    UNIQUE (number)
);

CREATE TABLE withdrawn_blocks (
    chain_id bigint NOT NULL,
    height bigint NOT NULL,
    hash text NOT NULL,
    withdrawn_at timestamp with time zone NOT NULL,
    PRIMARY KEY (chain_id, height, hash)
);

CREATE VIEW evm_transactions AS
 SELECT evm_successful_transactions.chain_id, evm_successful_transactions.block_number,
    evm_successful_transactions."timestamp", evm_successful_transactions.created_at,
    evm_successful_transactions.tx_index, evm_successful_transactions.block_hash,
    evm_successful_transactions.tx_hash, evm_successful_transactions.from_address,
    evm_successful_transactions.to_address, evm_successful_transactions.value,
    evm_successful_transactions.status, evm_successful_transactions.gas_used,
    evm_successful_transactions.effective_gas_price, evm_successful_transactions.tx_type,
    evm_successful_transactions.nonce, evm_successful_transactions.rules_version,
    evm_successful_transactions.l1_fee, evm_successful_transactions.blob_fee,
    evm_successful_transactions.fee, evm_successful_transactions.odd
   FROM evm_successful_transactions
UNION ALL
 SELECT evm_failed_transactions.chain_id, evm_failed_transactions.block_number,
    evm_failed_transactions."timestamp", evm_failed_transactions.created_at,
    evm_failed_transactions.tx_index, evm_failed_transactions.block_hash,
    evm_failed_transactions.tx_hash, evm_failed_transactions.from_address,
    evm_failed_transactions.to_address, evm_failed_transactions.value,
    evm_failed_transactions.status, evm_failed_transactions.gas_used,
    evm_failed_transactions.effective_gas_price, evm_failed_transactions.tx_type,
    evm_failed_transactions.nonce, evm_failed_transactions.rules_version,
    evm_failed_transactions.l1_fee, evm_failed_transactions.blob_fee,
    evm_failed_transactions.fee, evm_failed_transactions.odd
   FROM evm_failed_transactions;

CREATE VIEW manifests AS
 SELECT 0::bigint AS chain_id, blocks.slot AS height, blocks.parent_slot AS parent,
    blocks.blockhash AS hash, blocks.parent_blockhash AS parent_hash, blocks.block_time,
    blocks.created_at, blocks.rules_version, blocks.proof, blocks.asked_version
   FROM blocks
UNION ALL
 SELECT evm_blocks.chain_id, evm_blocks.block_number AS height,
    COALESCE(evm_blocks.parent_number, GREATEST(evm_blocks.block_number - 1, 0::bigint)) AS parent,
    evm_blocks.block_hash AS hash, evm_blocks.parent_hash, evm_blocks."timestamp" AS block_time,
    evm_blocks.created_at, evm_blocks.rules_version, evm_blocks.proof, evm_blocks.asked_version
   FROM evm_blocks;

CREATE VIEW row_counts AS
 SELECT parts.chain_id, parts.table_name, sum(parts.total)::bigint AS total
   FROM ( SELECT row_totals.chain_id, row_totals.table_name, row_totals.total
           FROM row_totals
        UNION ALL
         SELECT changes.chain_id, changes.table_name, changes.delta
           FROM changes) parts
  GROUP BY parts.chain_id, parts.table_name;

CREATE VIEW watermarks AS
 SELECT k.chain_id, lower(c.heights) AS complete_from, upper(c.heights) - 1 AS complete_through
   FROM chains k
     LEFT JOIN coverage c ON c.chain_id = k.chain_id AND c.subject = 'chain'::text AND c.proof = 'parent links'::text;

CREATE FUNCTION block_mark(hash text)
 RETURNS integer
 LANGUAGE sql
 IMMUTABLE PARALLEL SAFE STRICT
RETURN ((('x'::text || "left"(md5(hash), 8)))::bit(32))::integer;

-- The first release stores no scope, but the counts tell whether a transaction was left out
CREATE FUNCTION evm_scope(stated text, transactions integer, counts jsonb, dead_letters integer)
 RETURNS text
 LANGUAGE sql
 IMMUTABLE STRICT
RETURN CASE WHEN (stated <> ''::text) THEN stated WHEN (transactions = ((dead_letters + COALESCE(((counts ->> 'success'::text))::integer, 0)) + COALESCE(((counts ->> 'failed'::text))::integer, 0))) THEN 'all'::text ELSE 'unknown'::text END;

CREATE FUNCTION mark_replaced()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY
        '{transactions,failed_transactions,memos,large_transfers,asset_transfers}'::text[]
    LOOP
        EXECUTE format('UPDATE %I SET block_mark = $1 WHERE slot = $2 AND block_mark = 0', name)
        USING block_mark(OLD.blockhash), OLD.slot;
    END LOOP;
    RETURN NULL;
END $function$;

CREATE FUNCTION note_decoded_loss()
 RETURNS trigger
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
BEGIN
    IF current_setting('prism.writing', true) = 'on' THEN
        NULL;
    ELSIF TG_OP = 'TRUNCATE' THEN
        INSERT INTO decoded_losses VALUES (TG_ARGV[0]::bigint, NULL, '{[0,)}');
    ELSIF TG_ARGV[1] = 'solana' THEN
        INSERT INTO decoded_losses
        SELECT TG_ARGV[0]::bigint, 0, range_agg(int8range(slot, slot + 1))
        FROM removed HAVING count(*) > 0;
    ELSE
        INSERT INTO decoded_losses
        SELECT TG_ARGV[0]::bigint, chain_id, range_agg(int8range(block_number, block_number + 1))
        FROM removed GROUP BY chain_id;
    END IF;
    RETURN NULL;
END $function$;

CREATE FUNCTION note_deep_reorg()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$
BEGIN
    INSERT INTO invoice_changes (invoice) SELECT number FROM invoices
    WHERE money IS NOT NULL
        AND number IN (SELECT invoice FROM invoice_ways WHERE chain_id = NEW.chain_id)
        AND (ended_at IS NULL OR jsonb_array_length(money->'payments') >= 100 OR EXISTS (
            SELECT FROM jsonb_array_elements(money->'payments') payment
            WHERE (payment->'height')::int8 >= least(OLD.reorged_from, NEW.reorged_from)));
    RETURN NULL;
END $function$;

CREATE FUNCTION note_evm_change()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$
BEGIN
    INSERT INTO changes
    SELECT chain_id, block_number, TG_TABLE_NAME, count(*) * TG_ARGV[0]::int
    FROM changed GROUP BY chain_id, block_number;
    RETURN NULL;
END $function$;

CREATE FUNCTION note_invoice_change()
 RETURNS trigger
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
AS $function$
DECLARE
    entry record := CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
BEGIN
    IF entry.chain_id > 0 THEN
        INSERT INTO invoice_changes (invoice)
        SELECT DISTINCT invoice FROM invoice_ways WHERE wallet = entry.wallet;
    ELSE
        INSERT INTO invoice_changes (invoice) SELECT number FROM invoices
        WHERE reference = ANY(ARRAY(SELECT jsonb_array_elements_text(entry.references)));
    END IF;
    RETURN NULL;
END $function$;

CREATE FUNCTION note_solana_change()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$
BEGIN
    INSERT INTO changes
    SELECT 0, slot, TG_TABLE_NAME, count(*) * TG_ARGV[0]::int FROM changed GROUP BY slot;
    RETURN NULL;
END $function$;

CREATE PROCEDURE partition_like(IN target text, IN manifests text)
 LANGUAGE plpgsql
AS $procedure$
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
END $procedure$;

CREATE FUNCTION total_decoded()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$
BEGIN
    EXECUTE format($sum$
        INSERT INTO decoded_totals AS old SELECT decoder, chain_id, key, sum(value::bigint * sign)
        FROM (%s) changed, jsonb_each(counts) GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
        ON CONFLICT (decoder, chain_id, name) DO UPDATE SET total = old.total + excluded.total
    $sum$, CASE TG_OP WHEN 'INSERT' THEN 'SELECT *, 1 AS sign FROM added'
        ELSE 'SELECT *, -1 AS sign FROM removed' END);
    RETURN NULL;
END $function$;

CREATE PROCEDURE track_changes(IN target regclass, IN note regproc)
 LANGUAGE plpgsql
AS $procedure$
DECLARE
    template text := 'CREATE TRIGGER note_%1$s AFTER %1$s ON %2$s REFERENCING %3$s TABLE AS changed'
        ' FOR EACH STATEMENT EXECUTE FUNCTION %4$s(%5$L)';
BEGIN
    EXECUTE format(template, 'insert', target, 'NEW', note, 1);
    EXECUTE format(template, 'update', target, 'NEW', note, 0);
    EXECUTE format(template, 'delete', target, 'OLD', note, -1);
END $procedure$;

CREATE FUNCTION wake_for_block()
 RETURNS trigger
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET plan_cache_mode TO 'force_generic_plan'
AS $function$
BEGIN
    IF NEW.kind = 'withdrawn'
        OR EXISTS (SELECT FROM entries WHERE (chain_id, height) = (NEW.chain_id, NEW.height))
        OR EXISTS (SELECT FROM events WHERE (chain_id, height) = (NEW.chain_id, NEW.height))
        OR EXISTS (TABLE amendments) OR (
            SELECT true FROM deferred_blocks d, LATERAL (
                SELECT FROM block_events JOIN block_checks USING (chain_id, height)
                WHERE block_events.sequence = d.sequence AND whole OFFSET 0) due
            LIMIT 1)
        OR EXISTS (TABLE decoders)
            AND EXISTS (SELECT FROM webhooks, unnest(types) type WHERE type LIKE '%.%.%')
    THEN
        PERFORM pg_notify('prism_block_events', '');
    END IF;
    RETURN NULL;
END $function$;

CREATE FUNCTION wake_notifier()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$
BEGIN
    PERFORM pg_notify('prism_' || TG_TABLE_NAME, '');
    RETURN NULL;
END $function$;

-- Without user, password and query. Null for a reading role
CREATE FUNCTION webhook_url(hook integer)
 RETURNS text
 LANGUAGE plpgsql
 STABLE
AS $function$
BEGIN
    IF NOT has_table_privilege('webhook_secrets', 'SELECT') THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT regexp_replace(split_part(url, '?', 1), '://[^/]*@', '://')
        FROM webhook_secrets WHERE webhook = hook);
END $function$;
