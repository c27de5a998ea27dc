"""`prism watch`, on the control topic and the tables."""

import json

import pytest

from prism_core import topics
from prism_core.errors import PrismError
from prism_core.key_material import WITHHELD
from prism_dev.simulator.build import SOL, address, sol_transfer, token_transfer, transaction
from prism_domain.watchlist import entries, wallets
from prism_domain.watchlist.control import ControlLog
from prism_ops import watch
from prism_ops.doctor.postgres import examine_postgres
from tests.support.ingesting import GrowingChain, rig_on
from tests.support.key_shapes import SECRETS, pieces_of
from tests.support.serving import get, serve
from tests.support.tables import wait_complete

ANN, BOB, EVE, PAYER = map(address, ("ann", "bob", "eve", "payer"))
SAFE = "0x" + "5a" * 20


def listed(stack):
    return [(w.address, w.chain_id, w.label) for w in watch.listed(stack.settings)]


@pytest.mark.long
@pytest.mark.outside_ci
def test_the_first_block_after_add_is_caught_and_a_removed_wallet_keeps_its_rows(stack):
    with rig_on(stack, GrowingChain(100)) as rig, serve(stack) as http:

        def pay_all():
            payments = sol_transfer(PAYER, ANN, SOL), token_transfer(PAYER, BOB, 5)
            slot = rig.chain.append([transaction(paid) for paid in payments])
            rig.confirm()
            wait_complete(stack, slot)

        def claims():
            pages = [get(http, "/api/payments", to=wallet) for wallet in (ANN, BOB)]
            return [(p["total"], p["complete_from"], p["complete_through"]) for p in pages]

        refractor, writer = stack.start_pipeline(INDEX_SCOPE="watched")
        rig.start("grpc")
        rig.wait_subscribed()
        pay_all()
        assert claims() == [(0, None, None)] * 2
        assert "Added 2 addresses" in stack.run("watch", "add", ANN, BOB, "--label", "\x1b[2Jtill")
        pay_all()
        watch.remove(stack.settings, [BOB], None)
        refractor.kill()
        stack.start("refractor", INDEX_SCOPE="watched")
        pay_all()
        assert claims() == [(2, 102, 103), (1, 102, 102)]
        assert writer.metric("indexer_watched_addresses") == 1

        assert "\x1b" not in stack.run("watch", "list")
        stack.env["DATABASE_URL"] = stack.new_database()
        stack.run("rebuild")
        (line,) = stack.run("watch", "list", "--json").splitlines()
        wallet = json.loads(line)
        assert [wallet[f] for f in ("address", "label", "watched_from")] == [
            ANN,
            "\x1b[2Jtill",
            102,
        ]


def test_a_change_is_made_whole_or_refused_whole(stack, monkeypatch):
    settings = stack.settings
    monkeypatch.setattr(wallets, "_PART_BYTES", 10)
    monkeypatch.setattr(entries, "MAX_WATCHED", 4)
    assert watch.add(settings, {ANN: "a", BOB: None, SAFE: "s"}, None, None) == (3, 3)
    assert watch.add(settings, {ANN: None, BOB: "b"}, None, None)[1] == 0
    assert watch.add(settings, {SAFE: "on Base"}, 8453, None)[1] == 1
    whole = [(ANN, 0, "a"), (BOB, 0, "b"), (SAFE, None, "s"), (SAFE, 8453, "on Base")]
    assert listed(stack) == whole

    records = len(stack.records(topics.CONTROL))
    for refused, error in [
        (lambda: watch.add(settings, {ANN: "new", EVE: None}, None, None), "its limit of 4"),
        (lambda: watch.add(settings, {ANN: "new"}, 1, None), "not an address of chain 1"),
        (lambda: watch.add(settings, {ANN: None, SAFE: None}, None, 5), "apart"),
        (lambda: watch.remove(settings, [ANN, EVE], None), f"{EVE}: it is not watched"),
        (lambda: watch.remove(settings, [SAFE], 1), "on every EVM chain"),
    ]:
        with pytest.raises(PrismError, match=error):
            refused()
    assert (listed(stack), len(stack.records(topics.CONTROL))) == (whole, records)

    watch.remove(settings, [SAFE, ANN], None)
    assert watch.add(settings, {EVE: None, ANN: None}, None, None)[1] == 2
    assert listed(stack) == [(BOB, 0, "b"), (EVE, 0, None), (ANN, 0, None)]
    assert len(ControlLog(settings).read()) == stack.count("rule_versions")


def test_a_file_is_previewed_and_then_added_as_one_change_on_its_chains(stack, tmp_path):
    key = SECRETS["0x"]
    (path := tmp_path / "book.csv").write_text(
        f"address,name,chainId\n{SAFE},main,1\n{SAFE},{key},100\n{ANN},till,\n"
    )
    shown = stack.run("watch", "add", "--file", path, "--dry-run")
    for text in ("Label: column 2, name", "Line 3 has a label that looks", "evm-100", "add 3 "):
        assert text in shown
    assert not stack.records(topics.CONTROL)
    with pytest.raises(PrismError, match="each chain's addresses apart"):
        watch.add(stack.settings, {f"1:{SAFE}": None, f"100:{SAFE}": None}, None, 5)

    shown += stack.run("watch", "add", "--file", path)
    assert listed(stack) == [(SAFE, 1, "main"), (SAFE, 100, None), (ANN, 0, "till")]
    records = stack.records(topics.CONTROL)
    assert len({record.watch.id for record in records}) == 1
    assert not pieces_of(key, shown + str(records))
    assert [record.watch.parts for record in records] == [3] * 3
    with pytest.raises(PrismError, match="not an address of chain 5: it is given for chain 1"):
        watch.add(stack.settings, {f"1:{SAFE}": None}, 5, None)
    watch.remove(stack.settings, [f"1:{SAFE}", ANN], None)
    assert listed(stack) == [(SAFE, 100, None)]


def test_a_secret_on_the_command_line_is_refused_and_not_repeated(stack):
    words, key = SECRETS["12 words"], SECRETS["base58"]
    for secret, given in ((words, words.split()), (key, [ANN, "--label", key])):
        refusal = stack.run("watch", "add", *given, expect=1)
        assert "private key" in refusal and not pieces_of(secret, refusal)


def test_a_secret_that_an_earlier_release_stored_is_withheld_and_its_wallet_named(stack):
    stored = {address(name): secret for name, secret in SECRETS.items()}
    plain = "a label that is long enough to be looked at, and is no secret"
    watch.add(stack.settings, stored | {ANN: plain}, None, None)
    assert {label for *_, label in listed(stack)} == {WITHHELD, plain}
    with serve(stack) as http:
        assert {row["label"] for row in get(http, "/api/watch")["data"]} == {WITHHELD, plain}
        assert get(http, f"/api/watch/{address('hex')}")["label"] == WITHHELD
        for secret in SECRETS.values():
            assert get(http, "/api/watch", search=secret[:20])["total"] == 0
        assert get(http, "/api/watch", search="long enough")["total"] == 1

    def finding():
        (notes,) = examine_postgres(stack.settings).notes
        return next(each for each in notes if each.check == "labels")

    assert finding().finding.endswith(": " + ", ".join(stored))
    watch.add(stack.settings, dict.fromkeys(stored, "moved"), None, None)
    assert finding().level == "ok"
