"""Ponder with its default settings, in a project that stores the same transfers as Prism."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx

from benchmarks.contract_chains import CHAIN_ID
from prism_dev.local.files import locked
from tests.support.contracts import FACTORY, MADE
from tests.support.factory import TOKEN, TRANSFER
from tests.support.stack import free_port
from tests.support.tools import FOLDER

PACKAGES = ("ponder@0.16.4", "hono@4", "viem@2")
_PATIENCE_SECONDS = 900

_CONFIG = """import {{ createConfig, factory }} from "ponder";
import {{ parseAbi, parseAbiItem }} from "viem";
export default createConfig({{
  chains: {{ anvil: {{ id: {chain}, rpc: {rpc} }} }},
  contracts: {{
    Token: {{ chain: "anvil", abi: parseAbi([{event}]), address: {address}, startBlock: 0 }},
  }},
}});
"""
_CHILDREN = (
    f'factory({{ address: "{FACTORY}", event: parseAbiItem("{MADE}"), parameter: "child" }})'
)
_FILES = {
    "package.json": '{"private": true, "type": "module"}',
    "ponder.schema.ts": """import { onchainTable } from "ponder";
export const transfer = onchainTable("evt_transfer", (t) => ({
  id: t.text().primaryKey(), block_number: t.bigint(), log_index: t.integer(), tx_hash: t.hex(),
  block_time: t.bigint(), address: t.hex(), from: t.hex(), to: t.hex(), value: t.bigint(),
}));
""",
    "src/index.ts": """import { ponder } from "ponder:registry";
import { transfer } from "ponder:schema";
ponder.on("Token:Transfer", async ({ event, context }) => {
  await context.db.insert(transfer).values({
    id: event.id, block_number: event.block.number, log_index: event.log.logIndex,
    tx_hash: event.transaction.hash, block_time: event.block.timestamp, address: event.log.address,
    from: event.args.from, to: event.args.to, value: event.args.value,
  });
});
""",
    "src/api/index.ts": 'import { Hono } from "hono";\nexport default new Hono();\n',
}


def installed():
    folder = FOLDER / PACKAGES[0].replace("@", "-")
    with locked(FOLDER / "ponder.lock", 900, "Ponder is still being installed"):
        if not (folder / "node_modules/.bin/ponder").exists():
            assert shutil.which("npm"), "Ponder needs Node.js and npm"
            flags = ["--silent", "--ignore-scripts", "--no-save", "--prefix", folder]
            subprocess.run(["npm", "install", *flags, *PACKAGES], check=True)
    return folder.resolve() / "node_modules"


def write_project(folder, rpc, of_factory):
    address = _CHILDREN if of_factory else json.dumps(TOKEN)
    given = {"rpc": json.dumps(rpc), "event": json.dumps(TRANSFER), "address": address}
    for name, text in (
        _FILES | {"ponder.config.ts": _CONFIG.format(chain=CHAIN_ID, **given)}
    ).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "node_modules").symlink_to(installed())


@contextmanager
def indexed(folder, database, schema):
    """Enters once `ponder start` says that its history is done."""
    port, log = free_port(), folder / "ponder.log"
    flags = ["--schema", schema, "--hostname", "127.0.0.1", "--port", str(port)]
    env = os.environ | {"DATABASE_URL": database, "PONDER_TELEMETRY_DISABLED": "1"}
    command = [folder / "node_modules/.bin/ponder", "start", *flags]
    with log.open("w") as out:
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=out)
    try:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with httpx.Client(timeout=_PATIENCE_SECONDS) as http:
            while True:
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                with suppress(httpx.TransportError):
                    if http.get(f"http://127.0.0.1:{port}/ready").is_success:
                        break
                time.sleep(0.1)
        yield
    finally:
        process.kill()
        process.wait()
