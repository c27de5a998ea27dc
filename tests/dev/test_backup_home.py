"""A home is backed up, lost and restored. The tests go on from one another, in this order."""

import re
import shutil
import stat

import pytest

from prism_dev.simulator.build import address
from tests.release.chains import Chains
from tests.release.home import Home
from tests.release.shop import SETTINGS, Shop
from tests.support.receiver import Receiver
from tests.support.stack import PRISM
from tests.support.waiting import wait_for, wait_until_equal

pytestmark = [pytest.mark.integration, pytest.mark.long, pytest.mark.outside_ci]

LATER = address("a wallet added after the backup")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backup")
    with (
        Chains().served() as chains,
        Receiver() as receiver,
        Home(folder, **SETTINGS, **chains.env("websocket")) as home,
    ):
        opened = Shop(home, chains, receiver)
        opened.api = home.up()
        opened.fill(opened.api, PRISM)
        yield opened


def move_on(shop, slot, block):
    shop.chains.advance(slot, block)
    shop.chains.finalize(slot - 2, block - 1)


def assert_caught_up(shop):
    shop.wait_stored(shop.api)
    shop.assert_whole(shop.api)
    shop.wait_told()
    shop.wait_healthy(shop.api)


def watches(shop, wallet):
    return shop.api.get(f"/api/watch/{wallet}").status_code == 200


def test_after_the_loss_of_the_home_every_payment_is_there_and_every_event_is_sent(shop):
    home, chains = shop.home, shop.chains
    chains.fork(home)  # so the backup holds a block of each chain that will not become final
    home.run("backup", "first")
    assert stat.S_IMODE((home.folder / "first").stat().st_mode) == 0o600
    assert "Prism is running in" in home.run("restore", "first", "--replace", expect=1)

    move_on(shop, 1024, 44)
    shop.wait_stored(shop.api)
    cursor = wait_for(lambda: last_cursor(shop.api, 1022))
    home.down()
    shutil.rmtree(home.folder / "home")
    move_on(shop, 1034, 48)

    assert "WATCH_ADDRESSES" in home.run("restore", "first")
    shop.receiver.answer = 204
    shop.api = home.up()
    assert_caught_up(shop)
    shop.assert_same_wallets(shop.api)
    left_out = {chain: {height for height, _ in found} for chain, found in chains.orphans.items()}
    wait_until_equal(shop.withdrawn, left_out)

    later = {event["data"].get("slot") for event in feed(shop.api, cursor)[0]}
    assert later >= set(chains.solana.slots(1023, 1032))  # a reader's cursor passes none


def feed(api, cursor="0"):
    events = []
    while True:
        page = api.get(f"/api/events?types=payment.finalized&limit=500&cursor={cursor}").json()
        events, cursor = events + page["data"], page["resume_cursor"]
        if not page["data"]:
            return events, cursor


def last_cursor(api, slot):
    events, cursor = feed(api)
    return any(event["data"].get("slot") == slot for event in events) and cursor


def test_a_stopped_home_is_saved_with_a_wallet_that_only_its_kafka_has(shop):
    home = shop.home
    writer = home.freeze("writer")
    home.run("watch", "add", LATER, "--label", "late")
    # The command copies its change at once, where the API leaves that to the writer.
    home.query("DELETE FROM watched_addresses WHERE address = %s", LATER)
    home.query("DELETE FROM rule_versions WHERE version = (SELECT max(version) FROM rule_versions)")
    home.down([writer])
    home.run("backup", "stopped")

    elsewhere = {"PRISM_HOME": home.folder / "elsewhere"}
    assert "wallets: 64" in home.run("restore", "stopped", **elsewhere)


def test_over_a_home_whose_kafka_has_gone_on_later_wallets_stay(shop):
    home = shop.home
    assert "pass --replace" in home.run("restore", "first", expect=1)
    assert "emptied" not in home.run("restore", "first", "--replace")
    move_on(shop, 1038, 50)
    shop.api = home.up()
    assert_caught_up(shop)
    assert watches(shop, LATER)
    home.down()


def test_over_a_home_that_was_started_afresh_the_backup_replaces_kafka_too(shop):
    home, stranger = shop.home, address("a wallet of the fresh home")
    shutil.rmtree(home.folder / "home")
    home.up(START_SLOT=1037, EVM_START_BLOCK=50, WATCH_ADDRESSES=stranger).close()
    wait_for(lambda: home.count("blocks"), "a block")
    hook = re.search(r"wh_\w+", home.run("webhook", "add", shop.receiver.url("/other")))[0]
    home.down()

    output = home.run("restore", "stopped", "--replace")
    assert "Kafka was older than the backup or unrelated" in output
    assert f"{hook} to {shop.receiver.url('')} is not in the backup" in output
    move_on(shop, 1042, 52)
    shop.api = home.up()
    assert_caught_up(shop)
    assert (watches(shop, LATER), watches(shop, stranger)) == (True, False)
