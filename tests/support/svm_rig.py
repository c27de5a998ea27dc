"""Prism on a LiteSVM chain, with each service's own code driven in turn by the test.

Kafka, PostgreSQL and the nodes' JSON-RPC are real. The reconciler's clock is the rig's, so it runs
at its default rate and with its real waits, and takes no time.
"""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import pytest
from confluent_kafka import TopicPartition
from solders.keypair import Keypair

from prism_core import topics
from prism_core.chain import SOLANA
from prism_core.family import SOLANA_FAMILY
from prism_core.pb.pipeline_pb2 import Position
from prism_decode.chunks import Origin
from prism_decode.refract import Refractor
from prism_domain.coverage.watermark import advance
from prism_domain.events.amendments import announce_amendments
from prism_domain.events.announce import announce
from prism_domain.events.webhooks import subscriptions
from prism_domain.events.webhooks.filters import DEFAULT_TYPES, Wanted
from prism_domain.journal import position_key
from prism_domain.store.blocks import has_dead_letters, store_records
from prism_domain.store.republish import Republisher
from prism_domain.store.store import Store
from prism_domain.watchlist.control import ControlLog
from prism_domain.watchlist.control_topic import ControlTopic
from prism_domain.watchlist.rule_rows import copy_from
from prism_history.steps import attempt
from prism_ingest.backfill import backfill
from prism_ingest.events import Final, Genesis
from prism_ingest.publishing import BlockPublisher
from prism_ingest.saving import PositionSaver
from prism_ingest.stamping import CurrentRules
from prism_nodes import pace
from prism_nodes.connected import providers_of
from prism_nodes.errors import SourceError
from prism_nodes.solana import SolanaNode
from prism_ops import watch
from prism_reconciler import (
    asking,
    chain,
    inquiry,
    invoiced,
    judge,
    limits,
    nodes,
    readings,
    schedule,
)
from prism_runtime.kafka.clients import TIMEOUT, Publisher, admin_client, reader
from prism_runtime.kafka.offsets import LATEST, offsets_at
from prism_runtime.postgres.connection import column, connect, scalar
from prism_writer.records import write_records
from tests.support.receiver import LOOPBACK
from tests.support.serving import serve
from tests.support.solana_market import SOL, Market, balances_in, ends, told
from tests.support.stack import Stack, free_port, settings_of
from tests.support.svm_chain import Chain, Node
from tests.support.waiting import wait_for

TURN_SECONDS = 61
"""After this long, every wallet is due to be read and listed again."""

_QUEUED = """
SELECT body FROM deliveries JOIN events ON sequence = event WHERE wallet = ANY(%s) ORDER BY sequence
"""
_STORED = """
SELECT concat_ws(' ', left(asset, 7), left(account, 7), 'observed', ARRAY(
        SELECT (height, balance, settled) FROM observations WHERE holding = h.id ORDER BY height),
    'entries', ARRAY(
        SELECT (height, kind, change, balance) FROM entries WHERE holding = h.id
        ORDER BY height, tx_index, ordinal))
FROM holdings h WHERE wallet = %s ORDER BY asset, account
"""


class Rig(ExitStack):
    """Ingest reads from `first`. The reconciler has `first` and `second`."""

    def __init__(self, servers, folder, seed=0):
        super().__init__()
        self.chain, customer = Chain(), Keypair.from_seed(bytes(32))
        self.chain.reward(customer.pubkey(), 10**6 * SOL)
        self.market = Market(self.chain, customer, seed)
        self._stack = Stack(servers, folder, KAFKA_PARTITIONS="1")
        self.now, self.watched, self._providers = 1.0, set(), []

    def __enter__(self):
        self.first, self.second = (self.enter_context(Node(self.chain)) for _ in range(2))
        self._stack.env["RPC_HTTP_ENDPOINT"] = f"{self.first.url},{self.second.url}"
        self.stack = self.enter_context(self._stack)
        self.settings = settings = self.stack.settings
        self.connection = self.enter_context(connect(settings))
        self._store, self._publisher = Store(self.connection, 100_000), Publisher(settings)
        self._control, self._rules = ControlLog(settings), ControlTopic(settings)
        self.callback(self._rules.close)
        self._control.announce(self._publisher)
        copy_from(self.connection, self._rules)
        self._open_topics()
        self._run = self.enter_context(asyncio.Runner()).run
        self._source = SolanaNode(self.first.url)
        self.callback(lambda: self._run(self._source.close()))
        self._ingest = None
        self._keep_time()
        self.restart_reconciler()
        self.callback(self._close_providers)
        self.api = self.enter_context(serve(self.stack))
        unused = f"http://{LOOPBACK}:{free_port()}/"  # its queue is read, and nothing is sent
        subscriptions.add(self.connection, unused, Wanted(list(DEFAULT_TYPES)), LOOPBACK)
        return self

    def _open_topics(self):
        wanted = topics.JOURNAL, topics.RAW, topics.OBSERVATIONS
        self._topics = {topic.name(self.settings.topic_prefix): topic for topic in wanted}
        self._read = dict.fromkeys(self._topics, 0)
        self._admin = admin_client(self.settings)
        self._consumer = self.enter_context(closing(reader(self.settings, fetch_wait_ms=200)))
        self._consumer.assign([TopicPartition(name, 0, 0) for name in self._topics])
        self._refractor = Refractor(self._control.rules_for)

    def _keep_time(self):
        async def sleep(seconds):
            self.now += seconds

        patch = self.enter_context(pytest.MonkeyPatch.context())
        for module in (
            asking,
            chain,
            inquiry,
            invoiced,
            judge,
            limits,
            nodes,
            pace,
            readings,
            schedule,
        ):
            patch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now))
        patch.setattr(pace, "asyncio", SimpleNamespace(sleep=sleep))

    def _close_providers(self):
        for provider in self._providers:
            self._run(provider.node.close())

    def restart_reconciler(self, *only, **env):
        """With both providers, or only these."""
        urls = {"RPC_HTTP_ENDPOINT": ",".join(node.url for node in only)} if only else {}
        settings = settings_of(self.stack.env | urls | env)
        self._close_providers()
        self._providers = providers_of(settings, SOLANA_FAMILY)
        self.reconciler = chain.ChainReconciler(settings, SOLANA, self._publisher)
        for provider in self._providers:
            self.reconciler.nodes.add(provider)

    def watch(self, *wallets, since=None):
        """Returns the version of the rules, which is also the number of a request for history."""
        self.watched.update(map(str, wallets))
        return watch.add(self.settings, dict.fromkeys(map(str, wallets)), None, since)[0]

    def unwatch(self, *wallets):
        self.watched.difference_update(map(str, wallets))
        watch.remove(self.settings, list(map(str, wallets)), None)

    def block(self, final=True, skipped=0):
        """Seals what has happened, and takes it through to the tables. Returns its slot."""
        slot = self.chain.seal(skipped)
        if final:
            self.chain.finalize()
        self._run(self._follow())
        self.write()
        return slot

    async def _follow(self):
        node, events = self._source, []
        if not self._ingest:
            saver = PositionSaver(position_key(SOLANA), "position")
            tracker = saver.resume(Position(start=self.chain.tip), {})
            stamp = CurrentRules(self._rules, print)
            self._ingest = BlockPublisher(tracker, saver, self._publisher, lambda: None, stamp)
            self._ingesting = asyncio.create_task(self._ingest.run())
            events.append(Genesis(await node.genesis()))
        slots = await node.heights(self._ingest.tracker.head + 1, await node.tip())
        events += [await node.block(slot) for slot in slots]
        final = await node.finalized()
        for event in (*events, Final(final, await node.final_hash(final))):
            await self._ingest.put(event)
        await self._ingest.drain()

    def write(self):
        """What the refractor, the writer and the notifier would do. Returns whether any came."""
        partitions = [TopicPartition(name, 0) for name in self._topics]
        found = offsets_at(LATEST, self._admin, partitions, TIMEOUT)
        last, values = {each.topic: end for each, end in found.items()}, {}
        while any(self._read[name] < last[name] for name in last):
            message = self._consumer.poll(30)
            if not message.error():
                self._read[message.topic()] = message.offset() + 1
                values.setdefault(self._topics[message.topic()], []).append(message.value())
        if not values:
            return False
        for topic in self._topics.values():
            if topic is not topics.RAW:
                records = list(map(topic.message.FromString, values.get(topic, ())))
                write_records(self._store, {topic: records})
            elif topic in values:
                self._refract(values[topic])
        advance(self.connection, every_chain=False)
        while scalar(self.connection, "SELECT true FROM changes LIMIT 1"):
            advance(self.connection, every_chain=False)
        while announce(self.connection) | announce_amendments(self.connection):
            pass
        return True

    def _refract(self, chunks):
        copy_from(self.connection, self._rules)
        for chunk in chunks:
            records = self._refractor.feed(chunk, Origin("", 0, 0))
            assert not has_dead_letters(records), records
            store_records(self._store, records)

    def step(self):
        """One of the reconciler's. Returns whether a node answered."""
        with suppress(SourceError, nodes.Refused):
            return self._run(self.reconciler.step(self.connection))
        return False

    def reconcile(self, after=TURN_SECONDS):
        """That many seconds later, until the reconciler has nothing to ask, or gets no answer."""
        self.now += after
        idle = 0
        for _ in range(500):
            if self.step() or self.write():
                idle = 0
            elif (idle := idle + 1) == 3:
                return
        pytest.fail(f"the reconciler does not come to rest: {self.first.calls[-20:]}")

    def settle(self):
        """A final block, and a whole turn of the reconciler after it. Returns its slot."""
        slot = self.block()
        self.reconcile()
        return slot

    def backfill(self, node, slot):
        """Returns why it was refused, by slot."""

        async def fetch():
            source = SolanaNode(node.url)
            with Republisher(self.settings) as republisher:
                await backfill(self.settings, source, slot, slot, lambda _: None, republisher.stamp)
            await source.close()
            return republisher.refused

        refused = self._run(fetch())
        self.write()
        return refused

    def fetch_history(self, request):
        def work():
            with connect(self.settings) as connection:
                control = ControlLog(self.settings)
                return attempt(self.settings, connection, control, request, lambda _: None)

        with ThreadPoolExecutor(1) as pool:
            done = pool.submit(work)
            wait_for(lambda: not self.write() and done.done(), "the history")
        assert done.result().state == "done", done.result()
        advance(self.connection, every_chain=False)

    def true_ends(self, wallet, asset, after, through):
        held = (balances_in(self.chain.holdings(slot)) for slot in (after, through))
        return tuple(each[str(wallet), str(asset)] for each in held)

    def assert_books(self, wallet, asset, after, through):
        """The statement is complete, and opens and closes on the node's own figures."""
        asked = str(wallet), str(asset), after, through
        assert ends(self.api, *asked) == self.true_ends(*asked), f"{asked}\n{self._stored(wallet)}"

    def _stored(self, wallet):
        return "\n".join(column(self.connection, _STORED, [str(wallet)]))

    def events(self, *wallets):
        """Those that are queued for a webhook with the default types."""
        return list(map(json.loads, column(self.connection, _QUEUED, [list(map(str, wallets))])))

    def assert_told_once(self, *wallets):
        own = set(map(str, wallets))
        credits = {key: sum_ for key, sum_ in self.market.credits.items() if key[1] in own}
        assert dict(told(self.events(*wallets))) == credits

    def unexplained(self, *wallets):
        query = """SELECT change::int8 FROM entries
        WHERE kind = 'unexplained' AND wallet = ANY(%s) ORDER BY height, change"""
        return column(self.connection, query, [list(map(str, wallets))])
