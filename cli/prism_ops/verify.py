"""`prism verify`: decodes the node's blocks afresh, each by its own rules, and compares."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, closing
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from prism_core.chain import ALL, SOLANA, WATCHED
from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import RawBlock
from prism_core.topics import EVM_INTERNAL_TRANSFER
from prism_decode.projections import of_chain
from prism_decode.records import Record
from prism_decode.rules import Rules
from prism_domain.journal import read_journal
from prism_domain.ledger.posting import differing_entries
from prism_domain.store.blocks import decode_block, has_dead_letters, publish_block, store_records
from prism_domain.store.chain_tables import ChainTables, tables_of
from prism_domain.store.republish import Republisher, Stored, keep_stored, read_stored, refusal
from prism_domain.watchlist.control import ControlLog, overridden
from prism_ingest.backfill import last_block
from prism_nodes.block import Skipped, SourceBlock, Unavailable
from prism_nodes.chain_identity import same_cluster
from prism_nodes.node import Node, fetch_blocks
from prism_ops.decoders.comparing import Comparison
from prism_ops.differences import Difference, describe_block, find_differences
from prism_ops.temp_tables import TempTables
from prism_runtime.clock import now_us
from prism_runtime.logs import describe, inert
from prism_runtime.progress import progress
from prism_runtime.settings import Settings

_WINDOW = 10


@dataclass
class Findings:
    chain_id: int
    blocks: int = 0
    differences: int = 0
    differing: set[int] = field(default_factory=set)
    unchecked: int = 0
    untraced: int = 0
    """Blocks whose internal transfers were not compared, for want of call traces."""
    repairs: list[RawBlock] = field(default_factory=list)
    decoded_repairs: int = 0
    """Blocks in which users' tables were repaired."""


async def verify(settings: Settings, node: Node, heights: Sequence[int], repair: bool) -> Findings:
    """Prints each difference as it is found."""
    await same_cluster(node, read_journal(settings))
    tip = await node.tip()
    if heights[-1] > tip:
        raise PrismError(f"{heights[-1]} is past the node's tip, {tip}")
    await node.finalized()
    found, temp = Findings(node.chain_id), TempTables(settings)
    users = Comparison(temp.live, node.chain_id)
    with (
        closing(temp.connection),
        Republisher(settings) as republisher,
        progress("Verifying", len(heights)) as show,
    ):
        for start in range(0, len(heights), _WINDOW):
            window = heights[start : start + _WINDOW]
            stored = read_stored(temp.connection, node.chain_id, window)
            fetched = _fetch(settings, node, window, tip)
            blocks, passed = await _load(settings, republisher.control, fetched, stored, temp)
            found.unchecked += len(window) - len(blocks)
            found.blocks += sum(not block.header.withdrawn for block in blocks.values())
            untraced = {h for h, block in blocks.items() if stored[h].loses_traces_to(block.header)}
            found.untraced += len(untraced)
            differing = _compare(temp, blocks, passed, stored, found)
            for height in differing:
                if repair and height in untraced:  # a repair replaces all of a block's rows
                    print(
                        f"{height}: not repaired: its call traces were not fetched; see EVM_TRACES"
                    )
                elif repair:
                    found.repairs.append(_repair(republisher, blocks[height], stored[height]))
            # A block's repair starts its decoded rows over, so they are judged after it.
            for height in sorted(blocks.keys() - (differing if repair else ())):
                if not blocks[height].header.withdrawn:
                    _compare_decoded(users, blocks[height], republisher if repair else None, found)
            show(start + len(window))
    return found


def _compare(
    temp: TempTables,
    blocks: dict[int, SourceBlock],
    passed: dict[int, set[str]],
    stored: dict[int, Stored],
    found: Findings,
) -> list[int]:
    """Returns the heights that differ."""
    tables, by_height = tables_of(found.chain_id), defaultdict(list)
    for topic in tables.topics:
        heights = [height for height in blocks if topic.kind not in passed[height]]
        for difference in find_differences(temp.connection, tables, topic, heights):
            if _is_claimed(difference, stored[difference.height], tables):
                by_height[difference.height].append(difference)
                found.differences += 1
    lines = {height: describe_block(differences) for height, differences in by_height.items()}
    sound = blocks.keys() - lines.keys()
    for height, entry, fault in differing_entries(temp.connection, found.chain_id, sound):
        lines.setdefault(height, []).append(f"{height}: entries {entry}: {fault}")
        found.differences += 1
    for height, block in blocks.items():
        if block.header.final and stored[height].final_hash not in (None, block.header.hash):
            lines.setdefault(height, []).append(f"{height}: another block is on record as final")
            found.differences += 1
    for height in sorted(lines):
        print(*map(inert, lines[height]), sep="\n")
    found.differing.update(lines)
    return sorted(lines)


def _compare_decoded(
    users: Comparison, block: SourceBlock, repair: Republisher | None, found: Findings
) -> None:
    if lines := users.differences(block, repair.publisher if repair else None):
        print(*lines, sep="\n")
        found.differences += len(lines)
        found.differing.add(block.header.height)
        found.decoded_repairs += bool(repair)


def _is_claimed(difference: Difference, stored: Stored, tables: ChainTables) -> bool:
    """A wallet that only earlier rules watched keeps its rows, and they are no difference."""
    topic, row = difference.topic, difference.stored
    if difference.wanted or not row or topic.table not in tables.by_wallet:
        return True
    return not 0 < row["rules_version"] < stored.rules_version


def _repair(republisher: Republisher, block: SourceBlock, stored: Stored) -> RawBlock:
    header, control = block.header, republisher.control
    # The time of the fetch, so that a withdrawal since then outranks the repair.
    header.revision = max(header.created_at_us, stored.revision + 1)
    if stored.rules_version and {stored.rules_version}.issuperset(stored.balance_versions):
        header.rules_version = stored.rules_version
    elif stored.stride and not stored.hash:
        header.rules_version = stored.stride.asked_version
    else:
        republisher.widen(header, stored, control.in_force())
    publish_block(republisher.publisher, block)
    return header


async def _load(
    settings: Settings,
    control: ControlLog,
    fetched: AsyncIterator[tuple[int, SourceBlock | Unavailable]],
    stored: dict[int, Stored],
    temp: TempTables,
) -> tuple[dict[int, SourceBlock], dict[int, set[str]]]:
    """Fills the copy. Returns the blocks that can be compared, and the kinds to pass over."""
    temp.clear()
    blocks, passed = {}, {}
    async for height, result in fetched:
        if not isinstance(result, SourceBlock):
            print(f"{height}: not checked: {describe(result)}")
            continue
        if stored[height].dropped:
            print(f"{height}: not checked: retention has dropped it")
            continue
        if (stride := stored[height].stride) and not result.header.withdrawn:
            if reason := refusal(result.header, stored[height]._replace(final_hash=None)):
                print(f"{height}: not checked: {reason}")
                continue
            stride.take_in(result.header)
        rules = _rules_of(settings, control, result.header.chain_id, stored[height])
        keep_stored(result.header, stored[height], rules)
        records = decode_block(rules, _as_stored(result, stored[height]))
        if has_dead_letters(records):
            print(f"{height}: not checked: the node's block cannot be decoded whole")
            continue
        blocks[height], passed[height] = result, _pass_over(records, stored[height])
        with temp.filling() as store:
            store_records(store, [r for r in records if r[0].kind not in passed[height]])
    return blocks, passed


def _rules_of(settings: Settings, control: ControlLog, chain_id: int, stored: Stored) -> Rules:
    if stored.rules_version:
        return control.at(stored.rules_version)
    if stored.stride:
        return control.at(stored.stride.asked_version)
    if not stored.hash:
        return control.in_force()
    # From before rules had versions. Its thresholds are likely the first on record. If there was
    # a list then, it is unknown, and only the transactions that it kept can be compared.
    rules = overridden(control.book.first or control.in_force(), settings)
    filtered = rules.filters(SOLANA) if chain_id == SOLANA else stored.scope != ALL
    scope = WATCHED if filtered else ALL
    return replace(rules, watch_addresses=frozenset(), index_scope=scope)


def _as_stored(block: SourceBlock, stored: Stored) -> SourceBlock:
    """Under a watch list, traces keep transactions that a block stored without them lacks."""
    if not stored.hash or EVM_INTERNAL_TRANSFER.kind in (stored.projections or ()):
        return block
    header = copy(block.header)
    header.traced = False
    return replace(block, header=header)


def _pass_over(records: list[Record], stored: Stored) -> set[str]:
    """The kinds that only one side looked for, which are no difference. Evens their counts."""
    manifest: Any = records[-1][1]
    unlike = {"blocks"} if stored.stride else set()  # it counts only what was asked for
    if not stored.hash or manifest.withdrawn:
        return unlike
    both = set(stored.projections or ()).intersection(manifest.projections)
    counts = stored.counts or {}
    passed = {p.name for p in of_chain(records[-1][0].family)} - both - {"blocks"}
    for kind in passed:
        manifest.counts.pop(kind, None)
    manifest.counts.update({kind: counts[kind] for kind in passed if kind in counts})
    return passed | unlike


async def _fetch(
    settings: Settings, node: Node, heights: Sequence[int], tip: int
) -> AsyncIterator[tuple[int, SourceBlock | Unavailable]]:
    """A slot that the next block proves skipped comes as a withdrawn block: it must be empty."""
    async with aclosing(fetch_blocks(node, heights, settings.rpc_concurrency)) as results:
        async for height, result in results:
            if isinstance(result, Skipped) and await last_block(node, height, tip) < height:
                empty = RawBlock(
                    chain_id=node.chain_id, height=height, withdrawn=True, created_at_us=now_us()
                )
                yield height, SourceBlock(empty, [])
            else:
                yield height, result
