"""The journal in the tables: positions, finality, deep reorgs, accepted gaps, losses, history."""

from collections import defaultdict
from collections.abc import Sequence

from psycopg.rows import dict_row
from psycopg.types.json import Jsonb

from prism_core import topics
from prism_core.pb.pipeline_pb2 import DeepReorg, JournalEntry, Position
from prism_domain.coverage.history import write_segment, write_state
from prism_domain.coverage.plans import planned
from prism_domain.journal import lasting_key, position_key, read_journal
from prism_domain.store.block_facts import note_final, note_short
from prism_domain.store.store import revise_newer
from prism_runtime.clock import now_us
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import Connection
from prism_runtime.settings import Settings

_POSITION = """
INSERT INTO chains AS old
    (chain_id, genesis, start, head, tip, finalized, uncounted, source_gaps, saved_at_us)
VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s)
ON CONFLICT (chain_id) DO UPDATE SET
    (genesis, start, head, tip, finalized, uncounted, source_gaps, saved_at_us) = (
        coalesce(excluded.genesis, old.genesis),
        -- An ingest that lost its position with Kafka must not hide what lies before its new start.
        least(excluded.start, CASE WHEN old.saved_at_us > 0 THEN old.start END),
        excluded.head, excluded.tip,
        excluded.finalized, excluded.uncounted, excluded.source_gaps,
        excluded.saved_at_us)
WHERE excluded.saved_at_us >= old.saved_at_us
"""
_DEEP_REORG = """
INSERT INTO chains (chain_id, reorged_from, reorged_height, reorged_hash) VALUES (%s, %s, %s, %s)
ON CONFLICT (chain_id) DO UPDATE SET (reorged_from, reorged_height, reorged_hash) = (
    excluded.reorged_from, excluded.reorged_height, excluded.reorged_hash)
"""

_STORED_POSITIONS = """
SELECT chain_id, genesis, start,
    greatest(least(coalesce(complete_through, -1), finalized), start - 1) AS head
FROM chains JOIN watermarks USING (chain_id) WHERE saved_at_us > 0
"""
_LASTING = {
    "acceptance": """
SELECT chain_id, json_build_object('first', first, 'last', last, 'reason', reason) AS gap,
    (extract(epoch FROM accepted_at) * 1e6)::int8 AS created_at_us FROM accepted_gaps""",
    "deep_reorg": """
SELECT chain_id, reorged_height AS height, reorged_hash AS hash, reorged_from AS lowest
FROM chains WHERE reorged_from IS NOT NULL""",
    "history_state": """
SELECT request, chain_id, top, state, detail, progress, failures, saved_at_us
FROM history_requests WHERE saved_at_us > 0""",
    "history_segment": """
SELECT request, batch, chain_id, first, last, listed_at, final, projections,
    ARRAY(SELECT height FROM history_blocks WHERE segment = id ORDER BY 1) AS heights
FROM history_segments ORDER BY id""",
}


def refill_journal(connection: Connection, settings: Settings) -> None:
    """Gives a new journal what the tables hold: ingest goes on there, and a rebuild has history."""
    cursor = connection.cursor(row_factory=dict_row)
    stored = cursor.execute(_STORED_POSITIONS).fetchall()
    journal = read_journal(settings) if stored else {}
    if not (lost := [row for row in stored if position_key(row["chain_id"]) not in journal]):
        return
    publisher = Publisher(settings)
    for kind, query in _LASTING.items():
        for row in cursor.execute(query):
            if (key := lasting_key(entry := JournalEntry(**{kind: row}))) not in journal:
                publisher.send(topics.JOURNAL, key, entry.SerializeToString())
    for row in lost:  # last, so that a refill that is cut off is done again
        entry = JournalEntry(position=Position(**row, saved_at_us=now_us()))
        publisher.send(
            topics.JOURNAL, position_key(entry.position.chain_id), entry.SerializeToString()
        )
    publisher.flush()


def write_journal(connection: Connection, entries: Sequence[JournalEntry]) -> None:
    positions: dict[int, tuple[int, Position]] = {}
    every: dict[int, list[Position]] = defaultdict(list)
    for entry in entries:
        kind = entry.WhichOneof("entry")
        if kind == "acceptance":
            accepted, gap = entry.acceptance, entry.acceptance.gap
            connection.execute(
                """INSERT INTO accepted_gaps VALUES (%s, %s, %s, %s, to_timestamp(%s / 1e6))
                ON CONFLICT (chain_id, first, last)
                DO UPDATE SET reason = excluded.reason, accepted_at = excluded.accepted_at""",
                [accepted.chain_id, gap.first, gap.last, gap.reason, accepted.created_at_us],
            )
        elif kind == "loss":
            loss = entry.loss
            connection.execute(
                """INSERT INTO lost_offsets VALUES (%s, %s, %s, %s, to_timestamp(%s / 1e6))
                ON CONFLICT (topic, partition, first_offset)
                DO UPDATE SET last_offset = excluded.last_offset,
                    noticed_at = excluded.noticed_at""",
                [
                    loss.topic,
                    loss.partition,
                    loss.first_offset,
                    loss.last_offset,
                    loss.created_at_us,
                ],
            )
        elif kind == "deep_reorg":
            _write_deep_reorg(connection, entry.deep_reorg)
        elif kind == "history_state":
            write_state(connection, entry.history_state)
        elif kind == "history_segment":
            write_segment(connection, entry.history_segment)
        elif kind in ("position", "backfill"):
            position: Position = getattr(entry, kind)
            every[position.chain_id].append(position)
            # A backfill stands in for the position only until live ingest has one.
            age = position.saved_at_us if kind == "position" and position.HasField("start") else 0
            if age >= positions.get(position.chain_id, (0, position))[0]:
                positions[position.chain_id] = age, position
    for age, position in positions.values():
        chain_id = position.chain_id
        withdrawals = sorted((w.height, w.revision) for p in every[chain_id] for w in p.withdrawals)
        revise_newer(connection, chain_id, dict(withdrawals))
        with connection.transaction():
            _write_facts(connection, chain_id, every[chain_id])
            _write_position(connection, position, age)


def _write_deep_reorg(connection: Connection, reorg: DeepReorg) -> None:
    block = [None] * 3 if reorg.over else [reorg.lowest, reorg.height, reorg.hash]
    connection.execute(_DEEP_REORG, [reorg.chain_id, *block])


def _write_facts(connection: Connection, chain_id: int, positions: list[Position]) -> None:
    """Each position may be the only one that states these."""
    final = [link for p in positions for link in p.links if link.final]
    final += [p.final_block for p in positions if p.HasField("final_block")]
    note_final(connection, chain_id, {link.height: link.hash for link in final})
    short = {(block.height, block.hash): block for p in positions for block in p.short_blocks}
    note_short(connection, chain_id, short.values())


def _write_position(connection: Connection, position: Position, saved_at_us: int) -> None:
    chain_id = position.chain_id

    def optional(name: str) -> int | None:
        return getattr(position, name) if position.HasField(name) else None

    gaps = [[gap.first, gap.last, gap.reason] for gap in position.gaps]
    numbers = map(optional, ("start", "head", "tip", "finalized"))
    planned(
        connection,
        _POSITION,
        [
            chain_id,
            position.genesis or None,
            *numbers,
            position.uncounted,
            Jsonb(gaps),
            saved_at_us,
        ],
    )
