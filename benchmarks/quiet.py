"""All of `prism up` with one wallet on each chain, beside the release's on the same nodes."""

import tempfile
import time
from contextlib import ExitStack, suppress
from os import environ
from pathlib import Path

import httpx
import psutil

from benchmarks.following import busy_anvil
from benchmarks.rig import REPEATS
from benchmarks.workload import SLOT_SECONDS
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.evm.chain import digest
from prism_dev.simulator.node import SimulatedNode
from prism_dev.simulator.payments import Payment
from prism_dev.simulator.solana.addresses import address
from tests.support.releases import RELEASES, Release
from tests.support.stack import PRISM, Process, free_port
from tests.support.waiting import wait_until_equal

_WALLETS = address("quiet"), digest("quiet", 40)
_PER_SLOT = 80  # transactions, as `prism simulate` has by default
_WARM_UP, _RUN, _EVM_BLOCK_SECONDS = 32, 16, 2
_AMOUNTS = [1_000_000, 1_000_001]


def measure(note):
    worst = {}
    for mode in ("grpc", "websocket"):
        for key, ratios in measure_over(mode, note).items():
            worst[key] = map(max, ratios, worst.get(key, ratios))
    for key, ratios in worst.items():
        for ratio in ratios:
            note(key, ratio)


def measure_over(mode, note):
    """Each chain has a payment before the runs, and one in a last run. Both must show them."""
    found = {"quiet_cpu_vs_release": [], "quiet_memory_vs_release": []}
    with ExitStack() as cleanup:
        chain = SeededChain(1, _PER_SLOT, epoch=time.time())
        solana = cleanup.enter_context(SimulatedNode(chain, slot_seconds=SLOT_SECONDS))
        evm, _, pay = cleanup.enter_context(busy_anvil(_EVM_BLOCK_SECONDS))
        env = solana.env(mode) | {"EVM_RPC_ENDPOINT": evm.http_url}
        python, *rest = Release(RELEASES[-1]).prism
        sides = {
            "prism": _Up(cleanup, PRISM, env | {"FOLLOW": "wallets"}),
            "release": _Up(cleanup, [python, "-E", *rest], env | {"INDEX_SCOPE": "watched"}),
        }
        for side in sides.values():
            side.up.wait_output("Prism is ready")
            side.watch()

        def pay_both(amount):
            solana.pay(Payment(_WALLETS[0], amount))
            pay(Payment(_WALLETS[1], amount))

        time.sleep(_WARM_UP / 4)  # for both to have the wallets
        pay_both(_AMOUNTS[0])
        time.sleep(_WARM_UP)
        for _ in range(REPEATS):
            for what, ratio in _run(sides, lambda key, n: note(f"{key}.{mode}", n)).items():
                found[f"quiet_{what}_vs_release"].append(ratio)
                note(f"quiet_{what}_vs_release.{mode}", ratio)
        paid = _run(sides, lambda *_: None, lambda: pay_both(_AMOUNTS[1]))
        note(f"quiet_cpu_vs_release.{mode}.paid", paid["cpu"])
        for side in sides.values():
            side.check(evm.chain_id, _AMOUNTS)
    return found


def _run(sides, note, act=lambda: None):
    """Prism's CPU and memory over the release's."""
    began, before = time.monotonic(), {name: side.cpu() for name, side in sides.items()}
    act()
    time.sleep(began + _RUN - time.monotonic())
    totals = {"cpu": [], "memory": []}
    for name, side in sides.items():
        spent = {part: (n - before[name].get(part, 0)) / _RUN for part, n in side.cpu().items()}
        for what, unit, parts in (("cpu", "cores", spent), ("memory", "mb", side.memory())):
            totals[what].append(sum(parts.values()))
            for part, value in (parts | {"all": totals[what][-1]}).items():
                note(f"quiet_{unit}.{name}.{part}", value)
    return {what: ours / theirs for what, (ours, theirs) in totals.items()}


class _Up:
    def __init__(self, cleanup, program, env):
        self._folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        own = {"PRISM_HOME": self._folder / "home", "API_PORT": free_port()}
        self._api, self._program = f"http://127.0.0.1:{own['API_PORT']}/api", program
        env = {**environ, **env, **own, "METRICS_PORT": free_port()}
        self._env = {name: str(value) for name, value in env.items()}
        self.up = Process([*program, "up"], self._env, self._folder / "up.log")
        cleanup.callback(self.up.stop)

    def watch(self):
        adding = [*self._program, "watch", "add", *_WALLETS]
        process = Process(adding, self._env, self._folder / "watch.log")
        assert process.wait_exit() == 0, process.output

    def check(self, chain_id, amounts):
        def paid(route, wallet):
            page = httpx.get(f"{self._api}/{route}", params={"to": wallet}).json()
            return sorted(int(payment["received"]) for payment in page["data"])

        wait_until_equal(lambda: paid("payments", _WALLETS[0]), amounts)
        wait_until_equal(lambda: paid(f"evm/{chain_id}/payments", _WALLETS[1]), amounts)

    def cpu(self):
        """Seconds. A server's ended children count with it."""
        return self._by_part(lambda process: sum(process.cpu_times()[:4]))

    def memory(self):
        """In MB, with a shared page divided among those who have it."""
        return self._by_part(lambda process: process.memory_full_info().pss / 2**20)

    def _by_part(self, read):
        root, parts = psutil.Process(self.up.popen.pid), {}
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                parts[part] = parts.get(part := _part(process), 0) + read(process)
        return parts


def _part(process):
    words = process.cmdline()
    if "prism_cli" in words:
        return "-".join(word for word in words[words.index("prism_cli") + 1 :] if word[0] != "-")
    return {"java": "kafka", "postgres": "postgresql"}.get(process.name(), "up")
