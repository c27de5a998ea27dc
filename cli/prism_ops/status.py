"""`prism status`, `prism accept-gap` and `prism retire`."""

import time
from collections.abc import Iterator
from typing import Any

from confluent_kafka import KafkaException
from psycopg.rows import dict_row

from prism_core.chain import chain_name
from prism_core.errors import PrismError
from prism_core.family import family_of
from prism_core.pb.pipeline_pb2 import Acceptance, Gap, JournalEntry
from prism_core.topics import TOPICS
from prism_domain.journal import lasting_key, write_entry
from prism_domain.status.invoicing import STUCK_MINUTES, UNFINISHED, read_invoicing
from prism_domain.status.problems import NOT_KNOWN_YET, RETIRED
from prism_domain.status.status import STATUS_SQL, Status
from prism_domain.store.blocks import open_publisher
from prism_runtime.clock import now_us
from prism_runtime.kafka.clients import Cluster
from prism_runtime.kafka.lag import lags
from prism_runtime.logs import describe, inert
from prism_runtime.postgres.connection import connect
from prism_runtime.settings import Settings

_FIGURES = (
    *(
        "age_seconds",
        "tip_slot",
        "indexed_slot",
        "complete_from",
        "complete_through",
        "finalized_slot",
    ),
    *("final_through", "dead_letters", "proof", "scope", "rules_version"),
)
_GAPS = {"gaps": "gap", "accepted_gaps": "accepted gap", "expired_gaps": "expired gap"}

_HEARING_SECONDS = 6


def _read_chains(settings: Settings) -> list[dict[str, Any]]:
    with connect(settings) as connection:
        return connection.cursor(row_factory=dict_row).execute(STATUS_SQL).fetchall()


def _read_status(settings: Settings) -> Status:
    """Services that have just started get a moment to be heard."""
    due = time.monotonic() + _HEARING_SECONDS
    with connect(settings) as connection:
        invoices = read_invoicing(connection, most=None)
    while True:
        found = Status.of(_read_chains(settings), invoices)
        problems = [problem for c in (found, *found.evm.values()) for problem in c.problems]
        undecided = problems and all(problem.startswith(NOT_KNOWN_YET) for problem in problems)
        if not undecided or time.monotonic() > due:
            return found
        time.sleep(0.25)


def read_report(settings: Settings) -> tuple[dict[str, Any], bool]:
    """What /api/status serves, with `lag`; and whether every chain is healthy."""
    report = _read_status(settings).model_dump(mode="json", by_alias=True)
    chains = [report, *report["evm"].values()]
    try:
        cluster = Cluster(settings)
        cluster.require_topics(timeout=4)  # says why, if it cannot connect
        behind = lags(cluster.admin, settings, TOPICS)
        report["lag"] = {topic.label: messages for topic, messages in behind.items()}
    except (KafkaException, PrismError) as error:
        report["lag"] = None
        for chain in chains:
            if not any(problem.startswith("Kafka") for problem in chain["problems"]):
                chain["problems"].insert(0, f"Kafka has stopped: {describe(error)}")
            chain["healthy"] = False
    return report, all(chain["healthy"] for chain in chains)


def report_lines(report: dict[str, Any]) -> Iterator[str]:
    yield from map(inert, _chain_lines(report))
    for chain_id, chain in report["evm"].items():
        yield from ("", chain_name(int(chain_id)), *map(inert, _chain_lines(chain)))
    if report["evm"]:
        yield ""
    yield from _invoice_lines(report["invoices"])
    for lost in report["lost_offsets"]:
        offsets = f"{lost['first_offset']} to {lost['last_offset']}"
        yield f"{'lost offsets':18}{lost['topic']}[{lost['partition']}] {offsets}"
    if report["lag"] is None:
        yield f"{'lag':18}unknown: Kafka does not answer"
    else:
        behind = [f"{label} {messages:,}" for label, messages in report["lag"].items() if messages]
        yield f"{'lag':18}{', '.join(behind) or 0}"


def _invoice_lines(invoices: dict[str, Any]) -> Iterator[str]:
    if unfinished := [f"{invoices[name]:,} {name}" for name in UNFINISHED if invoices[name]]:
        yield f"{'invoices':18}{', '.join(unfinished)}"
    if stuck := invoices["stuck"]:
        late = f"{stuck:,} unfinished {STUCK_MINUTES} min after the deadline"
        yield f"{'stuck invoices':18}{late}; see `prism invoice list --status closing`"
    for pool in invoices["low_pools"]:
        yield f"{'low pool':18}{pool['id']} has {pool['unused']:,} left; see `prism pool list`"


def _chain_lines(chain: dict[str, Any]) -> Iterator[str]:
    yield f"{'healthy':18}{'yes' if chain['healthy'] else 'NO'}"
    yield from (f"{'problem':18}{problem}" for problem in chain["problems"])
    for source in chain["sources"]:
        why = f": {source['problem']}" if source["problem"] else ""
        yield f"{'source':18}{source['name']} {source['server']} {source['state']}{why}"
    for name in _FIGURES:
        yield f"{name:18}{'none yet' if chain[name] is None else chain[name]}"
    if chain["stored_through"] != chain["complete_through"]:
        yield f"{'stored_through':18}{chain['stored_through']}, and awaits the wallets' balances"
    ledger = (
        "{unchecked_holdings:,} unchecked holdings, {unexplained_entries:,} unexplained entries"
    )
    yield f"{'ledger':18}{ledger.format_map(chain)}"
    for name, table in chain["tables"].items():
        first, last = table["complete_from"], table["complete_through"]
        if (first, last) != (chain["complete_from"], chain["complete_through"]):
            span = "no complete range" if first is None else f"complete from {first} to {last}"
            yield f"{'table':18}{name}: {span}"
    if not chain["gaps"]:
        yield f"{'gaps':18}none"
    for name, title in _GAPS.items():
        for gap in chain[name]:
            yield f"{title:18}{gap['from']} to {gap['to']}: {gap['reason']}"
    for block in chain["withdrawn"]:
        yield f"{'withdrawn':18}{block['slot']} {block['hash']}".rstrip()


def chain_of_gap(gaps: dict[int, Any], chain_id: int | None, first: int, last: int) -> int:
    """Takes each chain's gaps. With no chain id, the one EVM chain that lists this gap."""
    listing = [
        chain
        for chain, listed in gaps.items()
        if all(any(g["from"] <= end <= g["to"] for g in listed or ()) for end in (first, last))
    ]
    meant = [c for c in listing if c == chain_id or (chain_id is None and family_of(c).many_chains)]
    if len(meant) == 1:
        return meant[0]
    if listing:
        choices = " or ".join(map(str, sorted(listing)))
        raise PrismError(f"say whose gap {first} to {last} is: pass --chain-id {choices}")
    raise PrismError(f"{first} and {last} are not both in a gap that `prism status` lists")


def accept(settings: Settings, chain_id: int | None, first: int, last: int, reason: str) -> None:
    """Only within listed gaps, so that a slip cannot excuse one that has yet to open."""
    rows = _read_chains(settings)
    listed = {row["chain_id"]: row["gaps"] + row["expired_gaps"] for row in rows}
    chain_id = chain_of_gap(listed, chain_id, first, last)
    gap = Gap(first=first, last=last, reason=reason)
    entry = JournalEntry(acceptance=Acceptance(chain_id=chain_id, gap=gap, created_at_us=now_us()))
    write_entry(open_publisher(settings), lasting_key(entry), entry)


def retire(settings: Settings, chain_id: int) -> None:
    """It lasts until an ingest reports on that chain again."""
    if chain_id not in (row["chain_id"] for row in _read_chains(settings)):
        raise PrismError(f"chain {chain_id} is not indexed")
    with connect(settings) as connection:
        connection.execute(
            """INSERT INTO reports (stage, chain_id, process) VALUES (%s, %s, '')
            ON CONFLICT (stage, chain_id, process) DO UPDATE SET heard_at = now()""",
            [RETIRED, chain_id],
        )
