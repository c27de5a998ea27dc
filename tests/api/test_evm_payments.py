"""An address's payments, from blocks that the writer's own code stored. A chain for each test."""

from dataclasses import replace

import pytest

from prism_api.app import openapi_document
from prism_core import topics
from prism_core.evm_coin import (
    COIN_TOKENS,
    EIP_7708,
    POLYGON_COIN,
    ZKSYNC_BASE_TOKEN,
    ZKSYNC_BOOTLOADER,
)
from prism_decode.rules import Rules
from prism_dev.simulator.evm.chain import digest
from prism_domain.coverage.watermark import advance
from prism_domain.ledger.evm import KINDS, payment_rows
from prism_domain.ledger.evm_entries import evm_entries
from prism_domain.store.blocks import decode_block, store_records
from prism_domain.store.republish import read_stored
from prism_domain.store.store import Store
from prism_domain.store.stored_traces import restore_traces
from prism_domain.watchlist.rule_rows import write_rule
from prism_nodes.evm_json import read_saved_block
from prism_runtime.postgres.connection import connect
from prism_runtime.postgres.selects import Compiled
from tests.support.evm_blocks import (
    ANN,
    COIN,
    OTHER,
    SAFE,
    SHOP,
    as_the_release_stores,
    block,
    frame,
    sent,
    transfer,
    watching,
    withdrawal,
)
from tests.support.serving import get, serve
from tests.support.storing import finalize

EVERY = ["transaction", "token", "internal", "withdrawal"]
RULES = Rules(version=1)
BOOK, CONTROL = watching((SHOP, 0), (OTHER, 0))
NFT = transfer(SHOP, 1) | {"topics": [*transfer(SHOP, 1)["topics"], digest("7")], "data": "0x"}
BUSY = sent(
    *("busy", SHOP, 1, frame(SHOP, SAFE, 1, frame(SAFE, SHOP, 4)), frame(SAFE, SHOP, 5)),
    logs=[transfer(SHOP, 2), NFT, transfer(SHOP, 0), transfer(ANN, 9), transfer(SHOP, 3)],
)


@pytest.fixture(scope="module")
def store(shared_stack):
    with connect(shared_stack.settings) as connection:
        for version, record in enumerate(CONTROL, 1):
            write_rule(connection, version, record)
        yield Store(connection, 1000)


@pytest.fixture(scope="module")
def api(shared_stack):
    with serve(shared_stack) as http:
        yield http


def paying(chain_id, number, **options):
    transactions = [sent(f"{number}/{to}", SAFE, 0, frame(SAFE, to, 1)) for to in (SHOP, OTHER)]
    paid = [withdrawal(to, 1, number) for to in (SHOP, OTHER)]
    direct = sent(f"{number}", SHOP, 1)
    return block(chain_id, number, [*transactions, direct], withdrawals=paid, **options)


def keep(store, *blocks, rules=RULES, change=lambda records: records):
    store_records(store, change([record for raw in blocks for record in decode_block(rules, raw)]))
    advance(store.connection, every_chain=True)


def payments(api, chain_id, to=SHOP, **params):
    return get(api, f"/api/evm/{chain_id}/payments", to=to, **params)


def claim(api, chain_id, to=SHOP, **params):
    page = payments(api, chain_id, to, **params)
    return page["complete_from"], page["complete_through"], page["covers"]


def test_each_kind_is_listed_once_in_chain_order_and_paged(store, api):
    unpaid = [sent("failed", SHOP, 7, status="0x0"), sent("nothing", SHOP), sent("no", OTHER, 7)]
    first = block(1, 1, [*unpaid, BUSY], withdrawals=[withdrawal(SHOP, 6), withdrawal(ANN, 1, 1)])
    keep(store, first, block(1, 2, [sent("more", COIN, logs=[transfer(SHOP, 2**256 - 1, SAFE)])]))
    finalize(store, 1, first.header.hash, 1)
    keep(store)

    rows = payments(api, 1, f" {SHOP.upper()}")["data"]
    assert [(r["kind"], r["token"], r["sender"], r["received"], r["finalized"]) for r in rows] == [
        ("token", SAFE, ANN, str(2**256 - 1), False),
        ("withdrawal", None, None, "6000000000", True),
        *(("internal", None, SAFE, amount, True) for amount in "54"),
        *(("token", COIN, ANN, amount, True) for amount in "32"),
        ("transaction", None, ANN, "1", True),
    ]
    assert len({row["id"] for row in rows}) == 7
    walked, cursor = [], {}
    while cursor is not None:
        page = payments(api, 1, limit=1, **cursor)
        assert page["total"] == 7
        walked += page["data"]
        cursor = page["next_cursor"] and {"cursor": page["next_cursor"]}
    assert walked == rows

    native = [kind for kind in EVERY if kind != "token"]
    for asked, wanted, claimed in [
        ({}, rows, (1, 2, EVERY)),
        ({"token": "Native"}, [r for r in rows if not r["token"]], (1, 2, native)),
        ({"token": COIN}, rows[4:6], (1, 2, ["token"])),
        ({"finalized": True}, rows[1:], (1, 1, EVERY)),
        ({"finalized": False}, rows[:1], (1, 2, EVERY)),
        ({"since": 1002}, rows[:1], (1, 2, EVERY)),
        ({"until": 1002}, rows[1:], (1, 2, EVERY)),
    ]:
        assert (payments(api, 1, **asked)["data"], claim(api, 1, **asked)) == (wanted, claimed)
    refused = api.get("/api/evm/1/payments", params={"to": SHOP, "token": "ETH"})
    assert refused.json()["error"].startswith("token: must be native, or a contract")


def test_ids_outlast_a_reorg_that_moves_the_transaction_and_its_logs(store, api):
    paid = [withdrawal(SHOP, 6, 40)]
    keep(store, block(2, 1), block(2, 2, [BUSY], fork="orphan", withdrawals=paid))
    before = payments(api, 2)["data"]
    earlier = sent("earlier", COIN, logs=[transfer(OTHER, 1)])
    keep(store, block(2, 2, revision=1), block(2, 3, [earlier, BUSY], withdrawals=paid))
    after = payments(api, 2)["data"]
    assert [row["block_number"] for row in before + after] == [2] * 6 + [3] * 6
    assert before[3]["log_index"] != after[3]["log_index"]
    assert [(r["id"], r["received"]) for r in before] == [(r["id"], r["received"]) for r in after]


def test_internal_transfers_are_covered_only_where_traces_were_read(store, api):
    keep(store, *(paying(3, number, traced=number > 2) for number in range(1, 5)))
    untraced = [kind for kind in EVERY if kind != "internal"]
    assert claim(api, 3) == claim(api, 3, from_block=2) == (1, 4, untraced)
    assert claim(api, 3, to_block=2) == (1, 4, untraced)
    assert claim(api, 3, from_block=3) == claim(api, 3, since=1003) == (3, 4, EVERY)

    keep(store, paying(3, 1), paying(3, 2), paying(3, 3, traced=False))
    whole = payments(api, 3)["data"]
    assert (claim(api, 3), len(whole)) == ((1, 4, EVERY), 12)

    keep(store, paying(3, 3, traced=False), rules=replace(RULES, version=2))
    assert (claim(api, 3), payments(api, 3)["data"]) == ((1, 4, untraced), whole)


def test_under_a_watch_list_a_wallet_is_claimed_from_when_it_was_listed(store, api):
    keep(store, paying(4, 1), paying(4, 2), rules=BOOK.at(2))
    keep(store, paying(4, 3), rules=BOOK.at(3))
    assert [claim(api, 4, to) for to in (SHOP, OTHER, ANN)] == [
        *((1, 3, EVERY), (3, 3, EVERY), (None, None, []))
    ]
    assert [payments(api, 4, to)["total"] for to in (SHOP, OTHER)] == [9, 2]

    keep(store, paying(4, 2), rules=BOOK.at(3))
    assert (claim(api, 4, OTHER), payments(api, 4, OTHER)["total"]) == ((2, 3, EVERY), 4)
    # Later rules that keep less take no wallet's rows, and do not hold the watermark.
    keep(store, paying(4, 1), rules=replace(BOOK.at(1), version=3))
    assert payments(api, 4)["total"] == 9
    assert get(api, "/api/status")["evm"]["4"]["complete_through"] == 3


def test_the_releases_blocks_count_for_every_wallet_in_the_tables_that_it_had(store, api):
    keep(store, paying(5, 1), paying(5, 2), change=as_the_release_stores)
    keep(store, paying(5, 3))
    assert claim(api, 5, ANN) == (1, 3, ["transaction", "token"])
    assert claim(api, 5, ANN, from_block=3) == (3, 3, EVERY)
    assert get(api, "/api/status")["evm"]["5"]["scope"] == "all"
    assert read_stored(store.connection, 5, [1])[1].scope == "all"
    rows = get(api, "/api/evm/5/transactions", to_address=SHOP)["data"]
    assert [row["l1_fee"] for row in rows] == ["0", None, None]


def test_a_filtered_block_that_an_old_writer_stored_counts_for_nobody(store, api):
    keep(store, paying(6, 1), rules=BOOK.at(2), change=as_the_release_stores)
    assert get(api, "/api/status")["evm"]["6"]["complete_through"] == 1
    assert claim(api, 6, OTHER) == (None, None, [])


def test_a_block_waits_for_its_withdrawals(store, api):
    def lacking(records):
        return [record for record in records if record[0] is not topics.EVM_WITHDRAWAL]

    keep(store, paying(8, 1))
    keep(store, paying(8, 2), change=lacking)
    assert claim(api, 8) == (1, 1, EVERY)
    keep(store, paying(8, 2))
    assert claim(api, 8) == (1, 2, EVERY)


A, B = ("0x" + letter * 40 for letter in "ab")
NATIVE = ["transaction", "internal", "withdrawal"]


def movements(store, chain_id, number):
    """As the ledger reads them."""
    queries = (
        payment_rows(k).where(k.table.c.chain_id == chain_id, k.table.c.block_number == number)
        for k in KINDS
    )
    rows = [row for query in queries for row in Compiled(query).rows(store.connection)]
    assert len({row["id"] for row in rows}) == len(rows)
    return sorted((r["kind"], r["token"], r["sender"], r["receiver"], r["received"]) for r in rows)


def case(recorded, name, chain_id):
    return read_saved_block((recorded / f"cases/money/evm-{name}.json").read_bytes(), chain_id)


@pytest.mark.parametrize(
    ("name", "chain_id", "kind", "contract", "received"),
    [
        ("7708-plain-send", 100, "transaction", EIP_7708, 10**18),
        ("zksync-plain-send", 324, "transaction", ZKSYNC_BASE_TOKEN, 10**18),
        ("zksync-plain-send-traced", 2741, "transaction", ZKSYNC_BASE_TOKEN, 10**18),
        ("arc-erc20-send", 5042, "token", COIN_TOKENS[5042].address, 10**6),
        ("celo-erc20-send-traced", 42220, "token", COIN_TOKENS[42220].address, 10**18),
    ],
)
def test_the_coin_is_paid_once_under_each_of_its_names(
    store, api, recorded, name, chain_id, kind, contract, received
):
    keep(store, case(recorded, name, chain_id))
    assert movements(store, chain_id, 100) == [(kind, None, A, B, 10**18)]
    native = payments(api, chain_id, B, token="native")
    (row,) = native["data"]
    assert {kind, "internal"} <= set(native["covers"])
    assert payments(api, chain_id, B)["data"] == [row]
    named = row | {"token": contract, "received": str(received), "amount": str(received)}
    assert payments(api, chain_id, B, token=contract)["data"] == [named]
    assert not payments(api, chain_id, A)["data"]


def logged(sender, to, wei, contract=EIP_7708):
    return transfer(to, wei, contract, sender)


def test_the_chains_logs_give_what_traces_give_with_the_same_ids(store, api):
    hops = [(ANN, SAFE, 5), (SAFE, SHOP, 2), (SAFE, SHOP, 2), (ANN, SAFE, 5), (SAFE, SAFE, 1)]
    calls, logs = [frame(*hop) for hop in hops[1:]], [logged(*hop) for hop in hops]
    keep(store, block(101, 1, [sent("a", SAFE, 5, *calls), sent("b", None, 6)]))
    transactions = [
        sent("a", SAFE, 5, *calls, logs=logs),
        sent("b", None, 6, logs=[logged(ANN, OTHER, 6)]),
    ]
    keep(store, block(102, 1, transactions))
    keep(store, block(103, 1, transactions, traced=False))
    keep(store, block(104, 1, transactions), change=as_the_release_stores)

    def ids(chain_id):
        pages = (payments(api, chain_id, to)["data"] for to in (SAFE, SHOP, OTHER))
        return {row["id"].partition(":")[2]: row["received"] for page in pages for row in page}

    assert len(ids(101)) == 5
    for chain_id in (102, 103, 104):
        assert movements(store, chain_id, 1) == movements(store, 101, 1)
        assert ids(chain_id) == ids(101)
    assert claim(api, 103, token="native") == (1, 1, NATIVE)


def test_on_zksync_only_what_was_logged_was_paid(store):
    gas = [(ANN, ZKSYNC_BOOTLOADER, 9), (ZKSYNC_BOOTLOADER, ANN, 4)]
    logs = [logged(*hop, ZKSYNC_BASE_TOKEN) for hop in gas]
    ignored = sent("the account sends nothing", SHOP, 7, frame(*gas[0]), logs=logs)
    keep(store, block(300, 1, [ignored, sent("failed", SHOP, 7, logs=logs, status="0x0")]))
    assert movements(store, 300, 1) == []


def test_a_coins_token_is_told_apart_from_what_else_moved(store, api):
    usdc, celo = COIN_TOKENS[5042002].address, COIN_TOKENS[11142220].address
    logs = [logged(SAFE, SHOP, wei) for wei in (10**12, 10**12, 7)] + [logged(SAFE, SHOP, 1, usdc)]
    keep(store, block(5042002, 1, [sent("a", SAFE, logs=logs)]))
    assert [row[4] for row in movements(store, 5042002, 1)] == [7, 10**12, 10**12]
    assert [r["received"] for r in payments(api, 5042002, token=usdc)["data"]] == ["1", "1"]

    keep(store, block(11142220, 1, [sent("a", SHOP, 3, logs=[logged(ANN, SHOP, 3, celo)])]))
    assert [row[0] for row in movements(store, 11142220, 1)] == ["token", "transaction"]

    relayed = frame(POLYGON_COIN, SHOP, 3)
    transfers = sent("a", POLYGON_COIN, 3, relayed, logs=[logged(ANN, SHOP, 3, POLYGON_COIN)])
    keep(store, block(80002, 1, [transfers, sent("withdraws", POLYGON_COIN, 4)]))
    assert movements(store, 80002, 1) == [
        *(("token", None, ANN, SHOP, 3), ("transaction", None, ANN, POLYGON_COIN, 4))
    ]
    keep(store, block(105, 1, [sent("a", celo, logs=[logged(ANN, SHOP, 3, celo)])]))
    assert movements(store, 105, 1) == [("token", celo, ANN, SHOP, 3)]


def test_a_deposit_to_oneself_from_l1_is_one_credit(store):
    tx, *rest = sent("bridged", ANN, 5)
    raw = block(10, 1, [(tx | {"type": "0x7e"}, *rest), sent("to oneself", ANN, 3)])
    keep(store, raw)
    drafts = evm_entries(store.connection, 10, {1: raw.header.hash}, {1: {ANN}})
    assert [draft.stated for draft in drafts if draft.stated] == [5, -3, 3]


def test_a_receipt_whose_transaction_is_not_listed_pays(store, api, recorded):
    keep(store, case(recorded, "state-sync-unlisted", 137))
    page = payments(api, 137, A)
    assert ([row["received"] for row in page["data"]], page["complete_through"]) == (
        ["1000000"],
        100,
    )


def test_a_block_with_an_avalanche_import_is_complete(store, api, recorded):
    keep(store, case(recorded, "avalanche-import", 43114))
    assert claim(api, 43114, A)[:2] == (100, 100)


def test_odd_transfers_pay_or_end_the_claim_of_a_wallet_that_nobody_watches(store, api, recorded):
    keep(store, case(recorded, "odd-transfer-logs", 106))
    pages = [payments(api, 106, A, token="0x" + f"c{n}" * 20) for n in range(7)]
    assert [([r["received"] for r in p["data"]], p["complete_through"]) for p in pages] == [
        *((["100"], 100), ([], None), ([], None), (["103"], 100)),
        *(([], 100), ([], None), (["106"], 100)),
    ]


def test_an_unreadable_transfer_breaks_the_range_of_its_token_and_wallet_alone(store, api):
    unreadable = [sent("a", COIN, logs=[transfer(SHOP, 1) | {"data": "0x"}])]
    keep(store, *(block(107, n, unreadable if n in (3, 4, 7) else []) for n in range(1, 10)))
    for asked, claimed in [
        ({"token": COIN}, (8, 9, ["token"])),
        ({"token": COIN, "to_block": 7}, (5, 6, ["token"])),
        ({"token": COIN, "to_block": 5}, (5, 6, ["token"])),
        ({"token": COIN, "to_block": 4}, (1, 2, ["token"])),
        ({"token": COIN, "to": OTHER}, (1, 9, ["token"])),
        ({"token": SAFE}, (1, 9, ["token"])),
        ({"token": "native"}, (1, 9, NATIVE)),
        ({}, (1, 9, NATIVE)),
        ({"from_block": 8}, (8, 9, EVERY)),
    ]:
        assert claim(api, 107, **asked) == claimed, asked


def test_a_block_that_comes_again_untraced_keeps_its_calls(store, api):
    keep(store, paying(108, 1))
    before, again = payments(api, 108)["data"], paying(108, 1, traced=False)
    restore_traces(store.connection, again, read_stored(store.connection, 108, [1])[1].counts)
    keep(store, again, rules=replace(RULES, version=2))
    assert (claim(api, 108), payments(api, 108)["data"]) == ((1, 1, EVERY), before)

    keep(store, paying(109, 1), rules=BOOK.at(2))  # which leaves out another's calls
    again = paying(109, 1, traced=False)
    restore_traces(store.connection, again, read_stored(store.connection, 109, [1])[1].counts)
    assert not again.header.traced


def test_every_list_that_takes_heights_takes_times():
    for path, methods in openapi_document()["paths"].items():
        names = {parameter["name"] for parameter in methods.get("get", {}).get("parameters", ())}
        if "limit" in names and names & {"from_slot", "from_block"}:
            assert {"since", "until"} <= names, path
