"""The API's latency on a store of watched Solana after a year, over that after a day.

The writer's own code stores every block, folds the idle ones, and merges the partitions.
To take minutes:

- One idle slot in THINNING has a block, and the limit on a merged partition of `blocks` is that
  many times lower. So `blocks` has as many partitions as it would have. Payments are not thinned.
- Ranges hold three days. Only the first and last twelve hold an hour, as under the local limits.
"""

import itertools
import math
import time
from collections import Counter
from contextlib import ExitStack
from statistics import median

from psycopg.sql import Identifier

from benchmarks.rig import REPEATS
from prism_core import topics
from prism_core.pb.pipeline_pb2 import ControlRecord
from prism_decode.rules import Rules
from prism_dev.simulator.build import EPOCH, PAYER, SOL, make_block, memo, sol_transfer, transaction
from prism_dev.simulator.solana.addresses import address
from prism_domain.coverage.folding import Folder
from prism_domain.retention.merging import merge
from prism_domain.retention.small import due_merges, merged_bytes
from prism_domain.store.blocks import store_records
from prism_domain.store.partitions import range_size
from prism_domain.store.store import Store
from prism_domain.watchlist.rule_rows import write_rule
from prism_runtime.postgres.connection import connect
from tests.support.storing import begin, finalize, records_of, through

THINNING = 300
_HOUR, _DAY = 9000, 216_000  # slots
_FIRST = 1000 * _DAY
_PAYMENT_EVERY = _HOUR // 2
_WALLETS = [address(f"shop {n}") for n in range(3)]
_LIMITS = {"retention_gb": 20}  # the local stack's, under INDEX_SCOPE=watched
_REQUESTS = 25


class Aged:
    def __init__(self, stack, connection, thinning=THINNING, paid=True, wallets=_WALLETS):
        self._thinning, self._paid = thinning, paid
        self.stack, self.connection = stack, connection
        self._settings = stack.settings.model_copy(update=_LIMITS)
        self._rules = Rules(watch_addresses=frozenset(wallets), index_scope="watched", version=1)
        self._held = Counter(dict.fromkeys([PAYER, *_WALLETS], 1000 * SOL))
        self._payees = itertools.cycle(_WALLETS)
        self.next_slot, self.payments = _FIRST, 0
        write_rule(connection, 1, ControlRecord(configuration=self._rules.configuration))
        begin(Store(connection, _HOUR), _FIRST, 2 * _FIRST)
        ((_, self._idle),) = records_of(stack, make_block(_FIRST), rules=self._rules)

    def age(self, days):
        budget = range_size(self._settings)
        hours = [(_HOUR, budget)] * 12
        longer = [(3 * _DAY, budget._replace(seconds=3 * 24 * 3600))] * math.ceil((days - 1) / 3)
        for slots, size in [*hours, *longer, *hours]:
            self.follow(slots, size)
            self.merge()

    def follow(self, slots, size):
        store, records = Store(self.connection, size), []
        for slot in range(self.next_slot, self.next_slot + slots, self._thinning):
            paid = self._paid and not slot % _PAYMENT_EVERY
            records += self._payment(slot) if paid else self._idle_block(slot)
        self.next_slot += slots
        store_records(store, records)
        while self.connection.execute("SELECT FROM changes LIMIT 1").rowcount:
            through(self.stack, store)
        finalize(store, slot, address(f"block {slot}"))
        assert through(self.stack, store) == slot

    def merge(self):
        folder = Folder(hours=1e-9)
        while folder.step(self.connection):
            pass
        self.connection.execute("UPDATE partitions SET created_at = now() - interval '1 hour'")
        while due := self._due():
            for each in due:
                merge(self.connection, each)

    def _due(self):
        most, blocks = merged_bytes(self._settings), Identifier("blocks")
        thinned = [
            due for due in due_merges(self.connection, most / self._thinning) if due.table == blocks
        ]
        return thinned + [due for due in due_merges(self.connection, most) if due.table != blocks]

    def _idle_block(self, slot):
        parent, manifest = slot - self._thinning, type(self._idle)()
        manifest.CopyFrom(self._idle)
        manifest.slot, manifest.parent_slot = slot, parent
        manifest.blockhash = address(f"block {slot}")
        manifest.parent_blockhash = address(f"block {parent}")
        manifest.block_time = EPOCH + slot * 2 // 5
        return [(topics.BLOCKS, manifest)]

    def _payment(self, slot):
        to, self.payments = next(self._payees), self.payments + 1
        holding = {key: self._held[key] for key in (PAYER, to)}
        paid = transaction(sol_transfer(PAYER, to, 1000), memo(f"order {slot}"), holding=holding)
        for change in paid.balance_changes():
            self._held[change["account"]] = change["post"]
        return records_of(
            self.stack, make_block(slot, [paid], slot - self._thinning), rules=self._rules
        )

    def routes(self):
        """Each page is full in both stores."""
        self.connection.execute("VACUUM ANALYZE")
        middle = f"SELECT signature FROM transactions ORDER BY slot OFFSET {self.payments // 2}"
        return {
            "signature": f"transactions/{self.stack.value(f'{middle} LIMIT 1')}",
            "payments": f"payments?to={_WALLETS[0]}&limit=10",
            "statement": f"addresses/{_WALLETS[0]}/statement?limit=10",
            "status": "status",
        }

    def partitions(self, table):
        query = "SELECT count(*) FROM pg_inherits WHERE inhparent = %s::regclass"
        return self.stack.value(query, table)


def measure(rig, note):
    with ExitStack() as cleanup:

        def new_store():
            stack = cleanup.enter_context(rig.stack())
            return Aged(stack, cleanup.enter_context(connect(stack.settings)))

        day, year, upgraded = new_store(), new_store(), new_store()
        day.age(1)
        year.age(365)
        note("year_partitions.blocks", year.partitions("blocks"))
        note("year_partitions.transactions", year.partitions("transactions"))
        _compare(note, "year", year, day)

        for _ in range(21):  # as the last release's local stack left it
            upgraded.follow(_DAY, _HOUR)
        _compare(note, "three_weeks_unmerged", upgraded, day, repeats=1, requests=3)
        began = time.monotonic()
        upgraded.merge()
        note("three_weeks_merge_s", time.monotonic() - began)
        _compare(note, "three_weeks_merged", upgraded, day)


def _compare(note, name, old, day, repeats=REPEATS, requests=_REQUESTS):
    routes = [store.routes() for store in (old, day)]
    apis = [store.stack.start("api").wait_ready() for store in (old, day)]
    for api, paths in zip(apis, routes, strict=True):
        replies = {route: api.http.get(f"/api/{path}").json() for route, path in paths.items()}
        assert len(replies["payments"]["data"]) == len(replies["statement"]["data"]) == 10
        assert replies["statement"]["complete"], replies["statement"]
    for _ in range(repeats):
        ratios = []
        for route in routes[0]:
            times = [], []
            for _ in range(requests):
                for api, paths, own in zip(apis, routes, times, strict=True):
                    began = time.perf_counter()
                    api.http.get(f"/api/{paths[route]}").raise_for_status()
                    own.append(time.perf_counter() - began)
            ratios.append(median(times[0]) / median(times[1]))
            note(f"{name}_ms.{route}", median(times[0]) * 1000)
            note(f"{name}_vs_day_by_route.{route}", ratios[-1])
        note(f"{name}_vs_day", max(ratios))
    for api in apis:
        api.kill()
