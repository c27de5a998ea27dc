"""Follows the log of block events, and makes events of those blocks' rows for watched wallets.

Each round is one transaction, on one snapshot of the rows.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from prism_domain.events.decoded import queue_notices
from prism_domain.events.event import (
    Block,
    EventRow,
    Fact,
    before_finality,
    count_events,
    event_of,
    events_of,
    fact_of,
    save_events,
    turn,
)
from prism_domain.events.facts import read_facts
from prism_domain.events.rounds import Notice, move_on, next_round
from prism_domain.events.webhooks.filters import CONFIRMED, FINALIZED, WITHDRAWN
from prism_runtime.postgres.connection import Connection

# None of a finalized block, which the log names anew if it is dropped and then stored again.
# A body's first id is the event's and its second the row's, since JSON escapes a text's quotes.
_CONFIRMED = """
SELECT b.height, b.hash, split_part(type, '.', 1), row_id, sequence
FROM unnest(%(heights)s::int8[], %(hashes)s::text[]) b (height, hash), LATERAL (
    SELECT sequence, type, split_part(split_part(body, '"id":"', 3), '"', 1) AS row_id,
        bool_or(type LIKE '%%.finalized') OVER () AS settled
    FROM events WHERE (chain_id, height, hash) = (%(chain)s, b.height, b.hash)
        AND type NOT LIKE '%%.%%.%%') emitted
WHERE type LIKE '%%.confirmed' AND NOT settled ORDER BY sequence
"""
_AS_ANNOUNCED = """
SELECT sequence, type, wallet, account, asset, body FROM events WHERE sequence = ANY(%s::int8[])
"""

_Key = tuple[str, str]
"""A row's type prefix, and its id."""
_Stored = defaultdict[Block, dict[_Key, Fact]]
_Announced = defaultdict[Block, dict[_Key, Fact | int]]
"""Each row that was confirmed, or the `sequence` of the stored event that has it."""


def announce(connection: Connection) -> bool:
    """Returns whether more may be waiting."""
    with turn(connection):
        taken = next_round(connection)
        if not (taken.in_turn or taken.ahead):
            return False
        events = before_finality(connection, _events(connection, taken.to_announce))
        made = save_events(connection, events, in_feed=True)
        queue_notices(connection, [n.sequence for n in taken.in_turn if n.news and not n.deferred])
        move_on(connection, taken)
    count_events(made)
    return taken.more


def _events(connection: Connection, notices: list[Notice]) -> Iterator[EventRow]:
    stored, announced = _facts(connection, notices)
    for notice in notices:
        block, emitted = notice.block, announced[notice.block]
        rows = stored[block] if notice.step != WITHDRAWN else {}
        for key, fact in rows.items():
            if key not in emitted or (notice.returns and notice.step == CONFIRMED):
                emitted[key] = fact
                yield event_of(fact, CONFIRMED, notice.at, notice.returns)
        if notice.step != CONFIRMED:
            # So each that was confirmed is settled, even one that a repair has removed since.
            gone = _as_announced(connection, block, {k: emitted[k] for k in emitted.keys() - rows})
            for key in emitted:
                fact, step = (rows[key], FINALIZED) if key in rows else (gone[key], WITHDRAWN)
                yield from events_of(fact, step, notice.at, notice.returns)


def _facts(connection: Connection, notices: list[Notice]) -> tuple[_Stored, _Announced]:
    """Those that the tables hold now, and those that were announced before."""
    stored, announced = _Stored(dict), _Announced(dict)
    for chain_id in {notice.block.chain_id for notice in notices}:
        own = [notice for notice in notices if notice.block.chain_id == chain_id]
        _, heights, hashes = map(list, zip(*{notice.block for notice in own}, strict=True))
        asked = {"chain": chain_id, "heights": heights, "hashes": hashes}
        for height, hash_, prefix, row_id, sequence in connection.execute(_CONFIRMED, asked):
            announced[Block(chain_id, height, hash_)][prefix, row_id] = sequence
        versions = {
            notice.block: notice.version
            for notice in own
            if notice.whole_hash == notice.block.hash and (notice.news or announced[notice.block])
        }
        for fact in read_facts(connection, versions) if versions else ():
            stored[fact.block][fact.type_prefix, fact.data["id"]] = fact
    return stored, announced


def _as_announced(
    connection: Connection, block: Block, gone: Mapping[_Key, Fact | int]
) -> dict[_Key, Fact]:
    """From their events, since a withdrawal takes the rows away."""
    sequences = [each for each in gone.values() if isinstance(each, int)]
    found = connection.execute(_AS_ANNOUNCED, [sequences]) if sequences else ()
    told = {sequence: fact_of(block, *event) for sequence, *event in found}
    return {key: told[each] if isinstance(each, int) else each for key, each in gone.items()}
