"""Every Prometheus metric. Counters are served with the suffix _total."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_CHAIN = ["chain"]
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 2, 5, 15, 60, 300)

# Every service that asks a node
ENDPOINT_CALLS = Counter("indexer_endpoint_calls", "Calls sent to a node", ["endpoint", "method"])
ENDPOINT_BYTES = Counter("indexer_endpoint_bytes", "Bytes received from a node", ["endpoint"])

# Ingest
TX_RECEIVED = Counter("indexer_tx_received", "Transactions published, votes left out", _CHAIN)
SLOTS = Counter("indexer_slots", "Blocks published", _CHAIN)
RECONNECTS = Counter("indexer_reconnects", "Connections to the node that ended", _CHAIN)
WITHDRAWN = Counter("indexer_blocks_withdrawn", "Blocks that the chain left out", _CHAIN)
UNIDENTIFIED = Gauge("indexer_unidentified_nodes", "Nodes that have yet to name their chain")
_PROVIDER = ["chain", "provider"]
PROVIDER_UP = Gauge("indexer_provider_up", "1 if the endpoint is fit for use", _PROVIDER)
PROVIDER_ACTIVE = Gauge("indexer_provider_active", "1 if it is the one in use", _PROVIDER)
PROVIDER_TIP = Gauge("indexer_provider_tip_slot", "The highest block that it showed", _PROVIDER)
PROVIDER_FAILURES = Counter("indexer_provider_failures", "Times that it became unfit", _PROVIDER)
TIP = Gauge("indexer_tip_slot", "The highest block that the node has", _CHAIN)
HEAD = Gauge("indexer_head_slot", "The highest block published", _CHAIN)

# Refractor
TX_REFRACTED = Counter("indexer_tx_refracted", "Transactions decoded")
DEAD_LETTERS = Counter("indexer_dead_letters", "Dead letters published")
HELD_CHAINS = Gauge("indexer_held_chains", "Chains not decoded, for too many dead letters")
RULES_VERSION = Gauge("indexer_rules_version", "The version of the rules in force")
RULES_DIFFER = Gauge("indexer_rules_differ", "1 if those are not this refractor's own settings")

# Refractor and writer
CONSUMER_LAG = Gauge("indexer_consumer_lag", "Messages not yet finished", ["topic"])

# Writer
TX_WRITTEN = Counter("indexer_tx_written", "New rows of successful transactions", _CHAIN)
TX_FAILED = Counter("indexer_tx_failed", "New rows of failed transactions", _CHAIN)
TX_MEMO = Counter("indexer_tx_memo", "New rows of memos", _CHAIN)
TX_TRANSFER = Counter("indexer_tx_transfer", "New rows of large transfers", _CHAIN)
ACCOUNTS_WRITTEN = Counter("indexer_accounts_written", "Accounts added or updated", _CHAIN)
BATCHES = Counter("indexer_batches", "Batches committed", ["topic"])
FLUSH_SECONDS = Histogram(
    "indexer_flush_seconds", "Time to write and commit a batch", ["topic"], buckets=_SECONDS
)
LATENCY_SECONDS = Histogram(
    "indexer_ingest_to_row_seconds",
    "From ingest receiving a batch's oldest block to the batch's commit",
    ["topic"],
    buckets=_SECONDS,
)
ODDITIES = Counter("indexer_oddities", "Fields stored as null, and transactions left out", _CHAIN)
BLOCKS_LOST = Counter("indexer_blocks_lost", "Published heights that were asked for again", _CHAIN)
HEALTHY = Gauge("indexer_healthy", "1 if /api/status lists no problem", _CHAIN)
WATERMARK_CPU_SECONDS = Counter("indexer_watermark_cpu_seconds", "CPU time of its rounds")
COMPLETE_THROUGH = Gauge("indexer_complete_through_slot", "The watermark", _CHAIN)
OPEN_GAPS = Gauge("indexer_open_gaps", "Gaps that hold the watermark back", _CHAIN)
WATCHED_ADDRESSES = Gauge("indexer_watched_addresses", "Entries of the watch list")
OPEN_DEAD_LETTERS = Gauge("indexer_open_dead_letters", "Dead letters not yet resolved", _CHAIN)
RETAINED_FROM = Gauge("indexer_retained_from_slot", "Retention dropped blocks below this", _CHAIN)
DATABASE_BYTES = Gauge("indexer_database_bytes", "The size of the chains' bulk, with indexes")
BOOKS_BYTES = Gauge("indexer_books_bytes", "The size of the ledger and of wallets' kept rows")
DECODED_ROWS = Counter("indexer_decoded_rows", "Rows written to users' tables", ["decoder"])
DECODERS = Gauge("indexer_decoders", "Users' decoders that are active")
DECODERS_TROUBLED = Gauge("indexer_decoders_troubled", "Those that list a problem")
INVOICES = Gauge("indexer_invoices", "Invoices that are unfinished", ["status"])
INVOICES_STUCK = Gauge("indexer_invoices_stuck", "Those whose deadline passed over an hour ago")
INVOICE_CHANGES = Gauge("indexer_invoice_changes", "Changes of invoices that await the notifier")
POOLS_LOW = Gauge("indexer_pools_low", "Owners whose deposit addresses are running out")
POOLS_EMPTY = Gauge("indexer_pools_empty", "Those that have none left")

# History
HISTORY_REQUESTS = Gauge("indexer_history_requests", "Requests that are not finished", ["state"])
BLOCKS_FOLDED = Counter("indexer_blocks_folded", "Idle final blocks folded into a range", _CHAIN)
HISTORY_BLOCKS = Counter("indexer_history_blocks", "Blocks published for wallets' past", _CHAIN)
DECODED_HISTORY = Counter("indexer_decoded_history", "Blocks decoded for users' tables", _CHAIN)

# Reconciler; the first two are the writer's
UNEXPLAINED = Counter("indexer_unexplained_entries", "Changes that no transaction explains", _CHAIN)
UNCHECKED_SECONDS = Gauge("indexer_unchecked_seconds", "A final entry awaits its check", _CHAIN)
RECONCILER_CALLS = Counter("indexer_reconciler_calls", "Calls to the chain's nodes", _CHAIN)
OBSERVATIONS = Counter("indexer_observations", "Final balances published", _CHAIN)
BLOCKS_REPAIRED = Counter("indexer_blocks_repaired", "Blocks that a provider gave short", _CHAIN)
UNCHECKED = Gauge("indexer_unchecked_holdings", "Balances that moved and await a check", _CHAIN)
DISPUTED = Gauge("indexer_disputed_holdings", "Balances whose difference is looked into", _CHAIN)
IDLE_TURN_SECONDS = Gauge("indexer_idle_turn_seconds", "The last look at every wallet", _CHAIN)

# Notifier
_WEBHOOK = ["webhook"]
EVENTS = Counter("indexer_events", "Events made for watched wallets", ["type"])
NOTIFIER_BEHIND = Gauge("indexer_notifier_behind_seconds", "The wait of the oldest unread block")
WEBHOOK_ATTEMPTS = Counter("indexer_webhook_attempts", "Requests to endpoints", ["result"])
WEBHOOK_SECONDS = Histogram("indexer_webhook_seconds", "Time for a request", buckets=_SECONDS)
WEBHOOK_PENDING = Gauge("indexer_webhook_pending", "Deliveries still being tried", _WEBHOOK)
WEBHOOK_PARKED = Gauge("indexer_webhook_parked", "Deliveries that wait for a replay", _WEBHOOK)
WEBHOOK_DISABLED = Gauge("indexer_webhook_disabled", "1 since it answered 410 Gone", _WEBHOOK)
WEBHOOK_OLDEST = Gauge("indexer_webhook_oldest_seconds", "The age of the oldest pending", _WEBHOOK)

# API
REQUEST_SECONDS = Histogram(
    "indexer_api_request_seconds", "Time to start a reply", ["route", "status"], buckets=_SECONDS
)
