"""The goals, and the figures beside them."""

from statistics import median

from rich.console import Console
from rich.table import Table

GOALS = {
    "cpu_vs_release": ("≤", 0.65),
    # The aims are 0.3 and 0.75 of the first release's, of which the latest takes 0.40 and 0.76.
    "ingest_vs_release": ("≤", 0.75),
    "bytes_vs_release": ("≤", 0.98),
    "mainnet_multiple": ("≥", 5),
    "rate_vs_peer": ("≥", 0.8),
    "cpu_vs_peer": ("≤", 1.6),
    "serial_us": ("≤", 12),
    "quiet_cpu_vs_release": ("≤", 0.25),
    "quiet_memory_vs_release": ("≤", 0.7),
    "watched_vs_all": ("≤", 0.4),
    "deliveries_per_s": ("≥", 2000),
    "webhook_p99_slots": ("≤", 1),
    "payment_events_per_s": ("≥", 5000),
    "notifier_peak_mb": ("≤", 200),
    "webhook_p99_slots.behind_burst": ("≤", 5),
    "webhook_p99_slots.beside_decoder": ("≤", 5),
    "freshness_p50_slots": ("≤", 0.5),
    "freshness_p99_slots": ("≤", 0.5),
    "refractor_vs_parse": ("≤", 10),
    "writer_vs_plain": ("≥", 2),
    "writer_vs_copy": ("≥", 0.6),
    "api_10x_vs_1x": ("≤", 1.5),
    "api_idle_vs_loaded": ("≥", 0.33),
    "memory_10x_vs_1x": ("≤", 1.2),
    "million_vs_ten.all": ("≤", 1.1),
    "million_vs_ten.watched": ("≤", 1.1),
    "million_extra_mb": ("≤", 200),
    "three_idls_vs_none": ("≤", 1.25),
    "fifty_idle_vs_none": ("≤", 1.05),
    "single_adds_per_s": ("≥", 200),
    "start_after_adds": ("≤", 1.5),
    "year_vs_day": ("≤", 1.5),
    "bytes_per_idle_block": ("≤", 250),
    "reconciler_calls_per_s": ("≤", 2),  # the default RECONCILE_RATE
    "reconciler_peak_mb": ("≤", 200),
    "reconciled_p99_s": ("≤", 10),
    "reconciler_vs_without": ("≤", 1.05),
    "statement_10m_vs_1m": ("≤", 1.5),
    "entries_10m_vs_1m": ("≤", 1.5),
    "invoices_per_s.solana": ("≥", 200),
    "invoices_per_s.evm": ("≥", 200),
    "open_100k_vs_10": ("≤", 1.1),
    "invoice_paid_p99_slots": ("≤", 1),
    "wallets_vs_chain_bytes": ("≤", 0.01),
    "public_endpoint_share": ("≤", 0.25),
    "public_payment_seen_s": ("≤", 5),
    "evm_calls_vs_chain": ("≤", 0.1),
    "history_vs_ponder": ("≤", 0.5),
    "history_calls_vs_ponder": ("≤", 1),
}


def show(runs, keys):
    table = Table("figure", "median", "lowest", "highest", "goal", box=None)
    for key in [*(key for key in GOALS if key in keys), *sorted(keys - GOALS.keys())]:
        figures = (median(runs[key]), min(runs[key]), max(runs[key]))
        cells = (f"{n:,.{0 if n >= 100 else 4 if 0 < n < 0.01 else 2}f}" for n in figures)
        table.add_row(key, *cells, _verdict(key, runs) if key in GOALS else "")
    Console(width=120).print(table)


def _verdict(key, runs):
    (sign, goal), middle = GOALS[key], median(runs[key])
    reached = middle >= goal if sign == "≥" else middle <= goal
    return f"{sign} {goal} {'reached' if reached else 'MISSED'}"
