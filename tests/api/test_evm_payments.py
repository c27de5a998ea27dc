"""An address's payments, from blocks that the writer's own code stored. A chain for each test."""

from dataclasses import replace

import pytest

from prism_api.app import openapi_document
from prism_core import topics
from prism_decode.rules import Rules
from prism_dev.simulator.evm.chain import digest
from prism_domain.coverage.watermark import advance
from prism_domain.store.blocks import decode_block, store_records
from prism_domain.store.republish import read_stored
from prism_domain.store.store import Store
from prism_domain.watchlist.rule_rows import write_rule
from prism_runtime.postgres.connection import connect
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


def test_every_list_that_takes_heights_takes_times():
    for path, methods in openapi_document()["paths"].items():
        names = {parameter["name"] for parameter in methods.get("get", {}).get("parameters", ())}
        if "limit" in names and names & {"from_slot", "from_block"}:
            assert {"since", "until"} <= names, path
