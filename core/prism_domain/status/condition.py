"""Each chain's health, from the services' reports and the tables."""

from collections.abc import Sequence
from typing import Any

from google.protobuf.json_format import ParseDict
from psycopg.sql import SQL
from pydantic import BaseModel, Field

from prism_core.chain import SOLANA
from prism_core.family import EVM_FAMILY, family_of
from prism_core.pb.pipeline_pb2 import Report, SourceState
from prism_domain.coverage.by_address import unreconciled
from prism_domain.coverage.deep_reorg import deep_reorg_words
from prism_domain.events.webhooks.awaited import EVM_FINALITY_AWAITED
from prism_domain.status.backlog import Backlog
from prism_domain.status.finality_pace import FinalityPace
from prism_domain.status.invoicing import INVOICED_CHAINS
from prism_domain.status.problems import NO_CHAIN, Facts, Heard, Judge
from prism_domain.store.chain_tables import is_of_family

CONDITION_COLUMNS = SQL("""
c.saved_at_us > 0 AS ingested, pg_is_in_recovery() AS on_replica,
extract(epoch FROM now() - (
    SELECT created_at FROM manifests WHERE chain_id = c.chain_id AND height = (
        SELECT max(height) FROM block_checks
        WHERE chain_id = c.chain_id AND height <= complete_through)
))::float8 AS age,
c.finality, c.reorged_from, c.retention_hold, c.backlog - 'timed' AS backlog,
extract(epoch FROM now())::float8 AS now,
NOT isempty({unreconciled}) AS awaits_balances, {awaited} AS evm_finality_awaited,
{invoiced} AS invoiced_chains,
EXISTS (SELECT FROM webhooks) OR EXISTS (SELECT FROM invoice_changes)
    OR (EXISTS (SELECT FROM events) AND (
        SELECT listed > 0 FROM rule_versions ORDER BY version DESC LIMIT 1) IS TRUE
    ) AS needs_notifier,
EXISTS (SELECT FROM history_requests h WHERE state IN ('waiting', 'running', 'retrying')
    AND first IS NOT NULL AND evm = ({is_evm})
    AND coalesce(h.chain_id = c.chain_id, true)) AS needs_history,
extract(epoch FROM now() - pg_postmaster_start_time())::float8 AS uptime,
(SELECT coalesce(json_agg(
    json_build_array(stage, chain_id, extract(epoch FROM now() - heard_at), report)), '[]')
FROM reports) AS reports""").format(
    unreconciled=unreconciled(SQL("c.chain_id")),
    awaited=EVM_FINALITY_AWAITED,
    invoiced=INVOICED_CHAINS,
    is_evm=is_of_family(SQL("c.chain_id"), EVM_FAMILY),
)
"""Of the row `c` of chains, joined to watermarks.

 `conditions` also needs that row's figures, named as in the status."""


class Source(BaseModel):
    name: str = Field(description="The setting, and the place in its list")
    server: str = Field(description="Scheme, host and port")
    state: str = Field(
        description="`active`, `standby`, `down`, `stalled`, `lagging`, `rate limited`, "
        "`refused` or `no subscription`"
    )
    problem: str | None
    tip: int | None = Field(description="The highest block that it has shown")


class Condition(BaseModel):
    healthy: bool = Field(description="Every stage has just reported, and `problems` is empty")
    problems: list[str] = Field(description="Sentences, each naming a stage")
    age_seconds: float | None = Field(description="Since the newest complete block was received")
    sources: list[Source] = Field(description="Empty while ingest is not heard")


def conditions(rows: Sequence[dict[str, Any]]) -> dict[int, dict[str, Any]]:
    """The fields of Condition, by chain id."""
    heard = [
        Heard(stage, chain_id, silence, ParseDict(report, Report(), ignore_unknown_fields=True))
        for stage, chain_id, silence, report in rows[0]["reports"]
    ]
    judge = Judge(heard, rows[0]["uptime"], rows[0]["on_replica"])
    chains = {row["chain_id"]: _facts(row) for row in rows}
    problems = {chain_id: judge.problems(chain) for chain_id, chain in chains.items()}
    for row in rows:
        if judge.is_followed(chains[row["chain_id"]]):
            problems[row["chain_id"]] += _finality(row)
            problems[row["chain_id"]] += filter(
                None, [Backlog(**row["backlog"]).problem(row["now"])]
            )
        if row["reorged_from"] is not None:
            problems[row["chain_id"]] += [deep_reorg_words(row["chain_id"], row["reorged_from"])]
        if (hold := row["retention_hold"]) and hold["seen"] - hold["since"] > hold["patience"]:
            problems[row["chain_id"]] += [f"retention is held back: {hold['reason']}"]
    sources = {chain_id: judge.sources(chain_id) for chain_id in chains}
    evm = filter(EVM_FAMILY.has, chains)
    followed = [chain_id for chain_id in evm if judge.is_followed(chains[chain_id])]
    for chain_id in followed or [SOLANA]:
        sources[chain_id] += judge.sources(NO_CHAIN)
    if not followed:
        problems[SOLANA] += judge.unnamed_problems()
    if not judge.is_followed(chains[SOLANA]):  # the top of the status must not pass for all well
        own = [problem for chain_id in followed for problem in problems[chain_id]]
        problems[SOLANA] = list(dict.fromkeys(problems[SOLANA] + own))
        if not (
            followed or problems[SOLANA] or any(c.indexed is not None for c in chains.values())
        ):
            problems[SOLANA] = judge.nothing_followed()
    return {
        chain_id: {
            "healthy": not problems[chain_id],
            "problems": problems[chain_id],
            "age_seconds": chain.age_seconds,
            "sources": list(map(_source, sources[chain_id])),
        }
        for chain_id, chain in chains.items()
    }


def _facts(row: dict[str, Any]) -> Facts:
    backlog, invoiced = Backlog(**row["backlog"]), row["invoiced_chains"]
    return Facts(
        row["chain_id"],
        row["ingested"],
        row["indexed_slot"],
        row["complete_through"],
        None if row["age"] is None else round(max(row["age"], 0), 1),
        len(row["gaps"]),
        row["dead_letters"],
        row["needs_notifier"] or bool(invoiced),
        row["needs_history"],
        ((backlog.heard or row["awaits_balances"]) and backlog.watched)
        or row["chain_id"] in invoiced,
    )


def _finality(row: dict[str, Any]) -> list[str]:
    pace, family = FinalityPace(**row["finality"]), family_of(row["chain_id"])
    problem = pace.problem(
        row["now"], family, row["evm_finality_awaited"] or row["awaits_balances"]
    )
    return [problem] if problem else []


def _source(state: SourceState) -> dict[str, Any]:
    given = {field.name: value for field, value in state.ListFields()}
    return dict.fromkeys(Source.model_fields) | given
