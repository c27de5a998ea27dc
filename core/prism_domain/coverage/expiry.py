"""Takes back the claims on heights whose bulk retention has removed, and leaves the wallets'."""

from collections import defaultdict

from prism_core.chain import ALL, WATCHED
from prism_domain.coverage.claims import grant_blocks
from prism_domain.coverage.folding import FOLDED_HEIGHTS, unfold
from prism_domain.coverage.grants import (
    CHAIN,
    CHECKED,
    DECODER,
    EXPIRED,
    FOLDED,
    FORGOTTEN,
    KEPT,
    KEPT_FINAL,
    ROWS,
    RULES,
    SEARCHED,
    THIS_CHAIN,
    Subject,
    grant,
    read,
    revoke,
)
from prism_domain.coverage.history import READ_WHOLE, prove_history
from prism_domain.coverage.spans import Span, common, inside, spans_of, without
from prism_domain.coverage.watermark import check_now
from prism_domain.store.chain_tables import tables_of
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection

_WITHIN = "chain_id = %(chain)s AND height >= %(low)s AND height < %(high)s"
_IS_KEPT = "EXISTS (SELECT FROM kept_blocks WHERE (chain_id, height) = (t.chain_id, t.height))"
_SPARED = {
    **dict.fromkeys(
        ("dead_letters", "final_blocks", "block_events", "short_blocks", "withdrawn_blocks"),
        sql("false"),
    ),
    # Or a replay of the topics would put a withdrawn block's rows beside the kept ones.
    "revisions": sql(_IS_KEPT),
    # Only one that was withdrawn is needed no more.
    "history_blocks": sql(
        """NOT height <@ {complete} OR EXISTS (
        SELECT FROM block_checks WHERE (chain_id, height) = (t.chain_id, t.height))""",
        complete=READ_WHOLE,
    ),
}
"""By table, the rows of the range that stay."""

# With the first block above the range, which speaks for the skipped heights at its end. A block
# that a wallet's history brought is proven by its segment.
_PROVEN = sql(
    """
SELECT coalesce(range_agg(spoken), int8multirange()) + {folded},
    range_agg(spoken) FILTER (WHERE whole AND height < %(high)s AND lookback IS NOT TRUE
        AND height >= (SELECT start FROM chains WHERE chain_id = %(chain)s)),
    {complete}, {forgotten}
FROM block_checks c JOIN final_blocks USING (chain_id, height, hash)
LEFT JOIN rule_versions ON version = rules_version,
    int8range(least(parent + 1, height), height, '[]') spoken
WHERE chain_id = %(chain)s AND stored AND height >= %(low)s AND height <= coalesce((
    SELECT min(height) FROM block_checks WHERE chain_id = %(chain)s AND height >= %(high)s
), %(high)s)
""",
    folded=FOLDED_HEIGHTS,
    complete=read(THIS_CHAIN, CHAIN),
    forgotten=read(THIS_CHAIN, FORGOTTEN),
)
_GRANTED = """
SELECT subject, proof, heights * int8multirange(int8range(%(low)s, %(high)s)) FROM coverage
WHERE chain_id = %(chain)s AND (subject = %(checked)s OR subject LIKE %(rows)s || ' %%')
"""
_KEPT_PROJECTIONS = """
SELECT DISTINCT subject FROM coverage WHERE chain_id = %s AND subject LIKE %s || ' %%'
"""
# A range may begin below the first block that it ever had.
_BEGINNING = """
SELECT greatest(%(low)s, least(start, (SELECT min(height) FROM block_checks WHERE {within}),
    CASE WHEN NOT EXISTS (SELECT FROM block_checks WHERE {within}) THEN %(low)s END))
FROM chains WHERE chain_id = %(chain)s
"""
_FORGET = """
WITH checks AS (DELETE FROM block_checks WHERE {within} RETURNING sequence)
UPDATE chains SET retained_from = greatest(retained_from, %(high)s),
    retained_sequence = greatest(retained_sequence, (SELECT max(sequence) FROM checks))
WHERE chain_id = %(chain)s
"""
# The walk of finality goes on from this claim, if the range is ever stored again.
_MOVE_CLAIM = """
WITH spent AS (
    DELETE FROM final_blocks WHERE chain_id = %(chain)s AND NOT stored AND height < %(low)s
        AND height = (SELECT parent FROM block_checks WHERE {within} ORDER BY height LIMIT 1))
INSERT INTO final_blocks (chain_id, height, hash)
SELECT chain_id, parent, parent_hash FROM final_blocks JOIN (
    SELECT * FROM block_checks WHERE chain_id = %(chain)s AND height >= %(high)s
    ORDER BY height LIMIT 1) lowest USING (chain_id, height, hash)
WHERE stored ON CONFLICT DO NOTHING
"""


def expire_heights(connection: Connection, chain_id: int, low: int, high: int) -> None:
    """In the transaction that removed the rows from `low` up to, and not including, `high`."""
    params, within = {"chain": chain_id, "low": low, "high": high}, sql(_WITHIN)
    gone = Span(low, high - 1)
    _keep_claims(connection, chain_id, gone)
    for (first,) in connection.execute(sql(_BEGINNING, within=within), params).fetchall():
        grant(connection, chain_id, {Subject(EXPIRED, ""): [Span(first, gone.last)]})
    unfold(connection, tables_of(chain_id), gone)  # their neighbours now end a run
    revoke(connection, chain_id, [gone], CHECKED, ROWS, DECODER, FOLDED)
    for table, spared in _SPARED.items():
        delete = "DELETE FROM {table} t WHERE {within} AND NOT ({spared})"
        connection.execute(sql(delete, table=table, within=within, spared=spared), params)
    for statement in (_MOVE_CLAIM, _FORGET):
        connection.execute(sql(statement, within=within), params)
    check_now(connection, chain_id, {high - 1})  # the next has lost its parent
    prove_history(connection, chain_id, [gone])


def kept_subject(subject: Subject) -> Subject | None:
    """What is left of a grant to a block once only its kept rows are."""
    kind, *rest = subject.name.split(" ")
    if kind == ROWS and rest[0] in (ALL, WATCHED):
        return Subject(f"{KEPT} {rest[1]}", subject.proof)
    return subject if kind in (KEPT, RULES, SEARCHED) else None


def _keep_claims(connection: Connection, chain_id: int, gone: Span) -> None:
    """A final block counts outside the complete range too, so a gap costs only its own heights."""
    params = {"chain": chain_id, "low": gone.first, "high": gone.last + 1}
    (found,) = connection.execute(_PROVEN, params)
    final, whole, complete, forgotten = map(spans_of, found)
    grant_blocks(connection, chain_id, also=inside(whole, gone))
    proven = without([*complete, *final], forgotten)
    kept, checked = defaultdict[Subject, list[Span]](list), list[Span]()
    asked = params | {"checked": CHECKED, "rows": ROWS}
    for name, proof, heights in connection.execute(_GRANTED, asked).fetchall():
        spans = common(spans_of(heights), proven)
        if name == CHECKED:
            checked += spans
        elif subject := kept_subject(Subject(name, proof)):
            kept[subject] += spans
    # An earlier copy's projections do not speak for the wallets that only this one knew.
    for (name,) in connection.execute(_KEPT_PROJECTIONS, [chain_id, KEPT]).fetchall():
        revoke(connection, chain_id, checked, name)
    kept[KEPT_FINAL] = [span for span in final if inside([span], gone)]
    grant(connection, chain_id, kept)
