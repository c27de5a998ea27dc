"""Stores the balances that the reconciler has published."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
from psycopg.rows import dict_row
from psycopg.sql import SQL

from prism_core.chain import chain_name
from prism_core.pb.ledger_pb2 import Observation
from prism_domain.coverage.grants import FORGOTTEN, THIS_CHAIN, read
from prism_domain.ledger.settlement import settle_observations
from prism_domain.store.locks import own_watermark, share_rows
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column

_FIELDS = [field.name for field in Observation.DESCRIPTOR.fields]
_OPTIONAL = {field.name for field in Observation.DESCRIPTOR.fields if field.has_presence}

_NEW = SQL("""
WITH new AS MATERIALIZED (
    SELECT o.*, h.id AS holding, h.moved > h.checked OR h.spam AS due,
        h.moved < 0 AS unmoved, h.decimals AS known_decimals
    FROM json_to_recordset(%(records)s::json) o (
        wallet text, asset text, account text, height int8, parent int8, block_hash text,
        block_time int8, balance numeric, decimals int, final bool, repeats int8, differs bool,
        spam bool, created_at_us int8)
    LEFT JOIN LATERAL (
        SELECT * FROM holdings
        WHERE (wallet, chain_id, asset, account) = (o.wallet, %(chain)s, o.asset, o.account)
        OFFSET 0) h ON true
)""")
_HOLD = sql(
    """{new}, heard AS (
    INSERT INTO chains AS old (chain_id, observed_at) VALUES (%(chain)s, now())
    ON CONFLICT (chain_id) DO UPDATE SET observed_at = now()
    WHERE (old.observed_at > now() - interval '1 hour') IS NOT TRUE
)
INSERT INTO holdings (chain_id, wallet, asset, account, decimals)
SELECT %(chain)s, wallet, asset, account, max(decimals) FROM new
WHERE holding IS NULL OR known_decimals IS NULL AND decimals IS NOT NULL GROUP BY 2, 3, 4
ON CONFLICT (wallet, chain_id, asset, account) DO UPDATE SET decimals = excluded.decimals
""",
    new=_NEW,
)
# Those that are no row of `observations`: a first balance, and a token that gives none.
_NOTE = sql(
    """{new}
UPDATE holdings h SET (seen_height, seen_hash, seen_balance) = (height, block_hash, balance),
    spam = h.spam OR new.spam,
    checked = CASE WHEN final THEN greatest(checked, height) ELSE checked END
FROM (SELECT DISTINCT ON (holding) * FROM new ORDER BY holding, created_at_us DESC) new
WHERE id = holding
""",
    new=_NEW,
)
# An idle holding keeps two rows, however often it is looked at, and needs no settling. Nor does
# the first balance of one that has no entry, or one that a replay brings again.
_SAVE = sql(
    """{new}, judged AS MATERIALIZED (
    SELECT DISTINCT ON (holding, height) *, coalesce(NOT due
        AND balance = (
            SELECT balance FROM observations WHERE (holding, height) = (new.holding, new.repeats))
        AND (SELECT true FROM entries WHERE holding = new.holding
            AND height > new.repeats AND height <= new.height LIMIT 1) IS NULL, false)
        OR unmoved AND NOT due AND NOT spam AND height = min(height) OVER (PARTITION BY holding)
            AND (SELECT true FROM observations WHERE holding = new.holding LIMIT 1) IS NULL AS idle,
        (SELECT true FROM observations WHERE (holding, height) = (new.holding, new.height))
            IS NULL AS is_new
    FROM new WHERE NOT height <@ {forgotten} ORDER BY holding, height, created_at_us DESC
), replaced AS (
    DELETE FROM observations WHERE ctid = ANY(ARRAY(
        SELECT o.ctid FROM judged new, LATERAL (
            SELECT ctid FROM observations WHERE holding = new.holding AND height > new.repeats
                AND height < new.height AND repeats = new.repeats AND settled OFFSET 0) o
        WHERE idle))
), followers AS (
    UPDATE observations SET settled = false WHERE ctid = ANY(ARRAY(
        SELECT o.ctid FROM judged new, LATERAL (
            SELECT ctid, height, settled FROM observations
            WHERE holding = new.holding AND height > new.height ORDER BY height LIMIT 1) o
        WHERE settled AND is_new AND NOT idle AND (holding, o.height) NOT IN (
            SELECT holding, height FROM judged WHERE is_new)))
)
INSERT INTO observations AS old (holding, height, parent, repeats, block_time, created_at, chain_id,
    differs, spam, settled, balance, block_hash)
SELECT holding, height, parent, repeats, to_timestamp(block_time),
    to_timestamp(created_at_us / 1e6), %(chain)s, differs, spam, idle, balance, block_hash
FROM judged
ON CONFLICT (holding, height) DO UPDATE
SET differs = old.differs OR excluded.differs, spam = old.spam OR excluded.spam, settled = false
WHERE excluded.differs > old.differs OR excluded.spam > old.spam
    OR (SELECT moved > checked OR spam FROM holdings WHERE id = old.holding)
""",
    new=_NEW,
    forgotten=read(THIS_CHAIN, FORGOTTEN),
)
_HOLDINGS_AFTER = "SELECT id FROM holdings WHERE id > %s ORDER BY id LIMIT 1000"
_STORED = """
SELECT h.chain_id, wallet, asset, account, decimals, o.* FROM holdings h, LATERAL (
    SELECT seen_height AS height, NULL::int8 AS parent, seen_hash AS block_hash,
        NULL::int8 AS block_time, seen_balance::text AS balance, seen_balance IS NULL AS final,
        NULL::int8 AS repeats, false AS differs, h.spam, 0::int8 AS created_at_us
    WHERE seen_height IS NOT NULL
    UNION ALL
    SELECT height, greatest(parent, 0), block_hash, extract(epoch FROM block_time)::int8,
        balance::text, true, repeats, differs, spam, (extract(epoch FROM created_at) * 1e6)::int8
    FROM observations WHERE holding = h.id) o
WHERE id = ANY(%(holdings)s::int8[]) ORDER BY id, height
"""


def key_of(observation: Observation) -> str:
    """The topic is compacted, so the records that replace each other share one."""
    place = f"{observation.repeats}+" if observation.HasField("repeats") else observation.height
    account = observation.account if observation.account != observation.wallet else ""
    holding = f"{chain_name(observation.chain_id)}/{observation.wallet}/{observation.asset}"
    return f"{holding}/{account}/{place if _is_row(observation) else 'latest'}"


def _is_row(observation: Observation) -> bool:
    return observation.final and observation.HasField("balance")


def write_observations(connection: Connection, observations: Sequence[Observation]) -> None:
    by_chain = defaultdict[int, list[Observation]](list)
    for observation in observations:
        by_chain[observation.chain_id].append(observation)
    for chain_id, own in by_chain.items():
        rows, notes = [o for o in own if _is_row(o)], [o for o in own if not _is_row(o)]
        with connection.transaction():
            connection.execute(share_rows(chain_id))
            connection.execute(own_watermark(chain_id))
            for statement, records in ((_HOLD, own), (_NOTE, notes), (_SAVE, rows)):
                if records:
                    connection.execute(statement, {"chain": chain_id, "records": _json(records)})
            if rows:  # at once, so that no reader sees the range fall back
                settle_observations(connection, chain_id)


def _json(observations: list[Observation]) -> str:
    fields = [
        {name: getattr(o, name) for name in _FIELDS if name not in _OPTIONAL or o.HasField(name)}
        for o in observations
    ]
    return msgspec.json.encode(fields).decode()


def stored_observations(connection: Connection) -> Iterator[list[Observation]]:
    """All that the tables hold, for a topic that has lost them."""
    cursor, after = connection.cursor(row_factory=dict_row), 0
    while holdings := column(connection, _HOLDINGS_AFTER, [after]):
        yield [Observation(**row) for row in cursor.execute(_STORED, {"holdings": holdings})]
        after = holdings[-1]
