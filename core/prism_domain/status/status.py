"""How complete the tables are, as `/api/status` and `prism status` report it."""

from datetime import datetime
from typing import Any, Self

from psycopg.sql import SQL
from psycopg.sql import Literal as Quoted
from pydantic import BaseModel, Field

from prism_core.chain import BY_ADDRESS, PARENT_LINKS, SOLANA, WATCHED
from prism_core.family import EVM_FAMILY, family_of
from prism_decode.projections import PROJECTIONS
from prism_domain.coverage.by_address import unreconciled
from prism_domain.coverage.claims import Claim, Scope, claim_query, scope_of
from prism_domain.coverage.grants import CHAIN, CHECKED, SEARCHED, read
from prism_domain.coverage.spans import Span
from prism_domain.status.backlog import MOST_COUNTED, Backlog
from prism_domain.status.condition import CONDITION_COLUMNS, Condition, conditions
from prism_domain.status.invoicing import Invoicing
from prism_domain.store.chain_tables import is_of_family
from prism_runtime.postgres.compose import joined, sql

_STATUS = """
SELECT chain_id, tip AS tip_slot, indexed AS indexed_slot, complete_from, complete_through,
    finalized AS finalized_slot, gaps, dead_letters, {condition},
    CASE WHEN complete_from IS NULL THEN NOT uncounted ELSE {counted} @> {complete} END AS counted,
    {searched} && {complete} AS by_address, lower({unreconciled} * {complete}) AS unreconciled,
    (SELECT max(height) FROM final_blocks
        WHERE chain_id = c.chain_id AND stored AND hash <> '') AS final_through,
    (SELECT rules_version FROM block_checks WHERE chain_id = c.chain_id
        AND height <= complete_through ORDER BY height DESC LIMIT 1) AS rules_version,
    (SELECT json_object_agg(t.name, (SELECT to_json(r) FROM ({covered}) r))
        FROM (VALUES {tables}) t (name, projection, of_this_chain) WHERE of_this_chain) AS ranges,
    (SELECT coalesce(jsonb_agg(a), '[]') FROM (
        SELECT first AS "from", last AS "to", reason, accepted_at FROM accepted_gaps
        WHERE chain_id = c.chain_id ORDER BY first DESC LIMIT 100) a) AS accepted_gaps,
    (SELECT coalesce(jsonb_agg(e), '[]') FROM (
        SELECT g->0 AS "from", least((g->>1)::int8, retained_from - 1) AS "to", g->2 AS reason
        FROM jsonb_array_elements(source_gaps) g WHERE (g->>0)::int8 < retained_from
        LIMIT 100) e) AS expired_gaps,
    (SELECT coalesce(jsonb_agg(w), '[]') FROM (
        SELECT height AS slot, hash, withdrawn_at FROM withdrawn_blocks
        WHERE chain_id = c.chain_id ORDER BY height DESC LIMIT 20) w) AS withdrawn,
    (SELECT coalesce(jsonb_agg(l), '[]') FROM (
        SELECT * FROM lost_offsets ORDER BY noticed_at DESC LIMIT 20) l) AS lost_offsets
FROM chains c JOIN watermarks USING (chain_id) ORDER BY chain_id
"""
_CHAIN_ID = SQL("c.chain_id")
STATUS_SQL = sql(
    _STATUS,
    condition=CONDITION_COLUMNS,
    complete=read(_CHAIN_ID, CHAIN),
    searched=read(_CHAIN_ID, SEARCHED),
    unreconciled=unreconciled(_CHAIN_ID),
    counted=read(_CHAIN_ID, CHECKED, "held.proof = 'counts'"),
    tables=joined(
        sql(
            "({name}, {projection}, {of_this_chain})",
            name=Quoted(p.table),
            projection=Quoted(p.name),
            of_this_chain=is_of_family(_CHAIN_ID, p.family),
        )
        for p in PROJECTIONS
    ),
    covered=claim_query(_CHAIN_ID, SQL("ARRAY[t.projection]"), SQL("NULL")),
).as_string()


class Gap(BaseModel):
    first: int = Field(alias="from")
    last: int = Field(alias="to")
    reason: str


class AcceptedGap(Gap):
    accepted_at: datetime


class WithdrawnBlock(BaseModel):
    slot: int
    hash: str
    withdrawn_at: datetime


class LostOffsets(BaseModel):
    topic: str
    partition: int
    first_offset: int
    last_offset: int
    noticed_at: datetime


class TableRange(BaseModel):
    """The newest unbroken part of the complete range in which the table's projection ran."""

    complete_from: int | None
    complete_through: int | None
    scope: Scope


class ChainStatus(Condition):
    """On an EVM chain, a slot is a block number."""

    tip_slot: int | None = Field(description="The highest block that ingest saw on the node")
    indexed_slot: int | None = Field(description="The highest block in the tables")
    complete_from: int | None
    complete_through: int | None = Field(
        description="Every block from complete_from up to here is linked and has all its rows. "
        "By address: every watched wallet's balances agree with the rows up to here"
    )
    stored_through: int | None = Field(
        description="All that the source gave is stored up to here. It differs from "
        "complete_through only by address, where a range must also be reconciled"
    )
    finalized_slot: int | None = Field(description="The highest that the node calls finalized")
    final_through: int | None = Field(description="The highest stored block that is final by hash")
    rules_version: int | None = Field(description="That of the block at complete_through")
    scope: Scope = Field(description="Which transactions were kept: the weakest in the range")
    tables: dict[str, TableRange]
    gaps: list[Gap] = Field(description="The lowest 100")
    dead_letters: int = Field(description="Those that are not resolved yet")
    unchecked_holdings: int = Field(
        description="Watched wallets' balances that moved in a final block and await the "
        f"reconciler, counted up to {MOST_COUNTED:,}"
    )
    unexplained_entries: int = Field(description=f"In the ledger, counted up to {MOST_COUNTED:,}")
    proof: str = Field(
        description="What shows that the source gave each block whole: the weakest in the range"
    )
    accepted_gaps: list[AcceptedGap] = Field(description="The highest 100")
    expired_gaps: list[Gap] = Field(
        description="The lowest 100 that retention has passed, and that ingest still asks for"
    )
    withdrawn: list[WithdrawnBlock] = Field(description="The highest 20 that the chain left out")


class Status(ChainStatus):
    """Solana's status, with that of each EVM chain."""

    evm: dict[str, ChainStatus] = Field(description="By chain id")
    lost_offsets: list[LostOffsets] = Field(
        description="The latest 20 ranges that Kafka's retention removed unread"
    )
    invoices: Invoicing | None = Field(
        description="Of all chains. Null where the request may not read invoices"
    )

    @classmethod
    def of(cls, rows: list[dict[str, Any]], invoices: Invoicing | None) -> Self:
        """From the rows of STATUS_SQL."""
        judged = conditions(rows)
        by_chain = {row["chain_id"]: row | _claims(row) | judged[row["chain_id"]] for row in rows}
        evm = {str(chain_id): row for chain_id, row in by_chain.items() if EVM_FAMILY.has(chain_id)}
        return cls.model_validate(by_chain[SOLANA] | {"evm": evm, "invoices": invoices})


def _claims(chain: dict[str, Any]) -> dict[str, Any]:
    ranges, backlog = chain["ranges"], Backlog(**chain["backlog"])
    whole = "counts and parent links" if chain["counted"] else PARENT_LINKS
    scope = scope_of(ranges[family_of(chain["chain_id"]).manifests])
    return _granted(chain["complete_from"], chain["complete_through"], chain["unreconciled"]) | {
        "stored_through": chain["complete_through"],
        "unchecked_holdings": backlog.unchecked,
        "unexplained_entries": backlog.unexplained,
        "proof": BY_ADDRESS if chain["by_address"] else whole,
        "scope": WATCHED if chain["by_address"] else scope,
        "tables": {
            name: _granted(*(found and found[end] for end in ("first", "last", "unreconciled")))
            | {"scope": scope_of(found)}
            for name, found in ranges.items()
        },
    }


def _granted(first: int | None, last: int | None, unreconciled: int | None) -> dict[str, Any]:
    if first is not None and last is not None:
        claim = Claim(Span(first, last), unreconciled=unreconciled).granted()
        first, last = claim.span if claim else (None, None)
    return {"complete_from": first, "complete_through": last}
