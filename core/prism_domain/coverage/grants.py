"""The table `coverage`: for each subject and proof, the heights at which it holds.

    chain                      the complete range: every block is there, whole and linked
    checked                    blocks that the complete range has reached, and that are still whole
    rows <scope> <projection>  those in which a projection ran: for all, the watched, or unknown
    rules <size> <version>     those that were decoded under `size` versions, from this one on
    searched                   those that were searched by address, and not read block by block
    reconciled                 those up to which every watched wallet's balances have been checked
    history <segment>          what a search for some wallets' past has proven
    decoder <id> <edition>     those that a decoder has stored, under this edition or a later one
    folded                     final blocks whose check, if they have no rows, is only this range
    unposted                   blocks from before the ledger, whose entries are still to be made
    expired                    those whose bulk retention has dropped, whether or not it is back
    kept <projection>          expired heights that still have the rows of the wallets then watched
    kept                       expired heights that were final
    forgotten                  those whose entries and kept rows WALLET_RETENTION_DAYS has removed
    published                  final heights that the range on the books topic speaks for
    timed                      final heights whose blocks that tell the time have gone to that topic

A block speaks for its height, and for the heights between its parent and itself. The chain skipped
those, unless the block was found by address. Then they are its stride, in which the node had
nothing for the watched wallets.
"""

from collections.abc import Iterable, Mapping
from typing import LiteralString, NamedTuple

from psycopg.sql import SQL, Composable, Composed, Literal

from prism_domain.coverage.plans import planned
from prism_domain.coverage.spans import Span, multirange
from prism_runtime.postgres.compose import Part, sql
from prism_runtime.postgres.connection import Connection

CHAIN, CHECKED, ROWS, RULES = "chain", "checked", "rows", "rules"
HISTORY, DECODER, FOLDED, UNPOSTED = "history", "decoder", "folded", "unposted"
EXPIRED, KEPT, FORGOTTEN = "expired", "kept", "forgotten"
PUBLISHED, TIMED = "published", "timed"
SEARCHED, RECONCILED = "searched", "reconciled"

_GRANT = """
INSERT INTO coverage AS old
SELECT %s, * FROM unnest(%s::text[], %s::text[], %s::text[]::int8multirange[])
ON CONFLICT (chain_id, subject, proof) DO UPDATE SET heights = old.heights + excluded.heights
WHERE NOT old.heights @> excluded.heights
"""
# A space sorts just before the exclamation mark, so this takes a subject and all that extend it.
_REVOKE = """
UPDATE coverage SET heights = heights - %(heights)s::int8multirange
FROM unnest(%(subjects)s::text[]) named
WHERE chain_id = %(chain)s AND subject >= named AND subject < named || '!'
    AND heights && %(heights)s::int8multirange
RETURNING subject, isempty(heights)
"""
_FORGET = "DELETE FROM coverage WHERE chain_id = %s AND subject = ANY(%s) AND isempty(heights)"
_READ = """(
SELECT coalesce(range_agg(held.heights), int8multirange()) FROM coverage held
WHERE held.chain_id = {chain} AND held.subject = {subject} AND {proof})"""


class Subject(NamedTuple):
    name: str
    proof: str


KEPT_FINAL = Subject(KEPT, "final")


def grant(connection: Connection, chain_id: int, granted: Mapping[Subject, Iterable[Span]]) -> None:
    """In the transaction that checked them."""
    rows = [(*subject, multirange(spans)) for subject, spans in sorted(granted.items())]
    if rows := [row for row in rows if row[2] != "{}"]:
        planned(connection, _GRANT, [chain_id, *map(list, zip(*rows, strict=True))])


def revoke(connection: Connection, chain_id: int, spans: Iterable[Span], *subjects: str) -> None:
    """Under every proof. `decoder 7` also names `decoder 7 1`, and so on."""
    if (heights := multirange(spans)) != "{}":
        asked = {"chain": chain_id, "heights": heights, "subjects": list(subjects)}
        if spent := [name for name, empty in planned(connection, _REVOKE, asked) if empty]:
            connection.execute(_FORGET, [chain_id, spent])


def read(chain: Part, subject: str | Composable, proof: LiteralString = "true") -> Composed:
    """SQL for a subject's heights, under the proofs that meet a condition on `held.proof`."""
    name = Literal(subject) if isinstance(subject, str) else subject
    return sql(_READ, chain=chain, subject=name, proof=SQL(proof))


THIS_CHAIN = SQL("%(chain)s::int8")
"""For `read`, in a query with the parameter `chain`."""
