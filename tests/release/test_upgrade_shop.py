"""The second release's home, with all that users can tell it. The tests go on in this order."""

import signal
import sys

import pytest
from confluent_kafka.admin import AdminClient

from prism_dev.simulator.chain import FIRST_SLOT
from prism_dev.simulator.evm.node import CHAIN_ID
from prism_runtime.kafka.clients import client_config
from tests.release import ledger, replies
from tests.release.chains import FIRST_BLOCK, WALLETS, Chains
from tests.release.home import Home
from tests.release.shop import EVM_WALLETS, LAST, SETTINGS, Shop
from tests.release.upgrade import Released
from tests.support.receiver import Receiver
from tests.support.releases import RELEASES, Release
from tests.support.tables import snapshot
from tests.support.waiting import wait_until_equal

pytestmark = [pytest.mark.integration, pytest.mark.timeout(900)]

TOLD = ("watched_addresses", "history_requests", "decoder_editions", "webhook_secrets", "events")
"""With the decoders' own tables, what no upgrade may change."""
DECODED = ("market.evt_order_filled", "market.call_place_order", "sales.evt_item_sold")


class Upgrade(Released):
    def __init__(self, release, shop):
        super().__init__(release, shop.home, shop.chains)
        self.shop, home = shop, shop.home
        with home.up(release.prism) as api:
            shop.fill(api, release.prism)
            home.wait_read()
            self.record(api, [*TOLD, *DECODED])
            urls = ["/api/events?limit=100", "/api/decoded/market/evt_order_filled?limit=5"]
            self.released_replies |= replies.record(api, urls)
            self.released_kafka = home.settings.kafka_security_protocol, self.cluster_id()
            self.undelivered = self.pending()
        home.down()
        home.run("backup", "before")
        self.api = home.up()

    def cluster_id(self):
        cluster = AdminClient(client_config(self.home.settings)).list_topics(timeout=30)
        return cluster.cluster_id

    def pending(self):
        sql = "SELECT id FROM events JOIN deliveries ON event = sequence WHERE state = 'pending'"
        return {row["id"] for row in self.home.query(sql)}


@pytest.fixture(scope="module", params=RELEASES[1:], ids=lambda commit: commit[:7])
def upgrade(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgrade")
    with (
        Chains().served() as chains,
        Receiver() as receiver,
        Home(folder, **SETTINGS, **chains.env("websocket")) as home,
    ):
        upgraded = Upgrade(Release(request.param), Shop(home, chains, receiver))
        with upgraded.api:
            yield upgraded


def test_its_kafka_which_had_no_password_opens_with_one(upgrade):
    protocol, cluster = upgrade.released_kafka
    assert (protocol, upgrade.home.settings.kafka_security_protocol) == (
        "PLAINTEXT",
        "SASL_PLAINTEXT",
    )
    assert upgrade.cluster_id() == cluster


def test_every_column_row_and_reply_is_as_it_was(upgrade):
    upgrade.assert_same_columns()
    assert upgrade.rows() == upgrade.released_rows
    assert all(upgrade.released_rows[table] for table in (*TOLD, *DECODED))
    replies.assert_same_replies(upgrade.api, upgrade.released_replies)
    assert [replies.claim(upgrade.api, wallet) for wallet in WALLETS] == upgrade.released_claims
    streamed = upgrade.released_stream
    assert replies.streamed_memos(upgrade.api, "0", len(streamed)) == streamed
    upgrade.shop.assert_same_wallets(upgrade.api)


def assert_ledger(home):
    ledger.assert_payments(home, WALLETS)
    ledger.assert_balances(home, WALLETS)
    ledger.assert_fees(home, EVM_WALLETS, after=FIRST_BLOCK)


def test_its_payments_fees_and_balances_are_entries_that_give_no_event(upgrade):
    assert_ledger(upgrade.home)
    assert upgrade.rows()["events"] == upgrade.released_rows["events"]


def test_its_undelivered_events_arrive_under_the_old_secret(upgrade):
    receiver = upgrade.shop.receiver
    assert upgrade.undelivered and not upgrade.undelivered & {e["id"] for e in receiver.events()}
    receiver.answer = 204
    wait_until_equal(lambda: upgrade.undelivered - {e["id"] for e in receiver.events()}, set())
    upgrade.shop.wait_told()


def test_wallets_decoders_and_webhooks_go_on_through_a_fork(upgrade):
    shop, chains = upgrade.shop, upgrade.chains
    chains.fork(upgrade.home)
    chains.advance(1020, 43)
    chains.finalize(1018, 43)  # tokens' events wait for balances, which are read at the tip
    shop.wait_stored(upgrade.api)
    shop.assert_whole(upgrade.api)
    shop.wait_told()
    shop.wait_healthy(upgrade.api)


def test_its_consumer_goes_on_where_it_was_with_the_old_library_and_the_new(upgrade):
    later = upgrade.home.query("SELECT * FROM memos WHERE slot > %s", LAST)
    lines = {f"{row['signature']} {row['memo']!r}" for row in later}
    memos = upgrade.example("print_memos.py", python=upgrade.release.python)
    slots = upgrade.example("whole_slots.py", "slots.db", python=sys.executable)
    wait_until_equal(lambda: lines - set(memos.output.splitlines()), set())
    assert f"'invoice {FIRST_SLOT}'" not in memos.output
    slots.wait_output("slot 1020 ")
    for script in (memos, slots):
        script.stop(signal.SIGINT)


def test_a_rebuild_changes_nothing_and_verify_finds_no_difference(upgrade):
    home, before = upgrade.home, snapshot(upgrade.home)
    home.run("rebuild")
    assert snapshot(home) == before
    evm = ("--from", FIRST_BLOCK, "--to", 42, "--chain-id", CHAIN_ID)
    for chain in [("--from", FIRST_SLOT, "--to", 1018), evm]:
        assert " 0 differences" in home.run("verify", *chain)


@pytest.mark.outside_ci
def test_the_backup_from_before_the_upgrade_restores_over_the_upgraded_home(upgrade):
    shop, home = upgrade.shop, upgrade.home
    home.down()
    home.run("restore", "before", "--replace")
    with home.up() as api:
        shop.wait_stored(api)
        shop.assert_whole(api)
        shop.assert_same_wallets(api)
        assert_ledger(home)
        wait_until_equal(upgrade.pending, set())
        shop.wait_told()
