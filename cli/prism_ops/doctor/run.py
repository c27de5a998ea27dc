"""Runs the checks side by side, and words what they found."""

import asyncio
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from itertools import groupby

from prism_core.chain import SOLANA
from prism_core.family import (
    EVM_FAMILY,
    SOLANA_FAMILY,
)
from prism_ops.doctor.costs import Plan
from prism_ops.doctor.evm import examine_evm
from prism_ops.doctor.findings import Finding, Notes
from prism_ops.doctor.kafka import examine_kafka
from prism_ops.doctor.postgres import examine_postgres
from prism_ops.doctor.solana import examine_solana
from prism_runtime.logs import inert
from prism_runtime.settings import Settings
from prism_runtime.settings.stack_file import running_stack


def examine(settings: Settings) -> list[Finding]:
    for package in ("prism_ingest", "prism_nodes"):
        logging.getLogger(package).setLevel(logging.ERROR)  # the findings say it better
    every = [*asyncio.run(_servers(settings)), _disk(settings)]
    return [finding for notes in every for finding in notes]


async def _servers(settings: Settings) -> list[Notes]:
    kafka = asyncio.create_task(asyncio.to_thread(examine_kafka, settings))
    postgres, genesis, watched = await asyncio.to_thread(examine_postgres, settings)
    if named := settings.watch_addresses:  # the tables have these only once a refractor has run
        watched[False] = max(watched.get(False, 0), len(named.split(",")))
    examine_family = {
        SOLANA_FAMILY: lambda: examine_solana(
            Plan(settings, watched.get(False)), genesis.get(SOLANA)
        ),
        EVM_FAMILY: lambda: examine_evm(Plan(settings, watched.get(True)), genesis),
    }
    chains = [examine_family[family]() for family in settings.followed]
    found = [notes for chain in await asyncio.gather(*chains) for notes in chain]
    if not found:
        found.append(Notes("Sources"))
        advice = "set STREAM_MODE or EVM_RPC_ENDPOINT, unless you only import"
        found[0].warning("chains", "none is followed", advice)
    return [*found, await kafka, *postgres]


def _disk(settings: Settings) -> Notes:
    notes, home = Notes("Disk"), settings.prism_home
    if settings.database_url and settings.kafka_bootstrap_servers and not running_stack(home):
        notes.ok("room", "not checked: your own servers' disks cannot be seen from here")
        return notes
    nearest = next(path for path in (home, *home.parents) if os.path.exists(path))
    free = shutil.disk_usage(nearest).free / 1e9
    finding = f"{free:,.1f} GB are free for {home}"
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        notes.fault("room", f"{nearest} is no folder that can be written", "set another PRISM_HOME")
    elif free < settings.min_free_gb:
        advice = "make room, or set another PRISM_HOME: ingest stops below MIN_FREE_GB"
        notes.fault("room", finding, advice)
    elif free < 10 * settings.min_free_gb:
        notes.warning("room", finding, "lower RETENTION_GB, or keep only watched wallets")
    else:
        notes.ok("room", finding)
    return notes


def finding_lines(findings: Sequence[Finding]) -> Iterator[str]:
    for subject, own in groupby(findings, lambda finding: finding.subject):
        yield inert(subject)
        for level, _, check, finding, advice in own:
            yield inert(f"  {level if level == 'ok' else level.upper():9}{check:14}{finding}")
            if advice:
                yield inert(f"{'':25}To do: {advice}")
    counts = [sum(f.level == level for f in findings) for level in ("fault", "warning")]
    yield "\nFaults: {}. Warnings: {}. Nothing was changed.".format(*counts)
