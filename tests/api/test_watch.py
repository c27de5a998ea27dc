"""/api/watch on a real control topic. No writer runs, so each test says when the tables follow."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from prism_api.admin import control, pending_changes
from prism_api.admin.watch_models import MAX_ADDRESSES
from prism_core import topics
from prism_core.pb.pipeline_pb2 import ORIGIN_INGEST, ControlRecord, WatchChange
from prism_dev.simulator.solana.addresses import address
from prism_domain.watchlist import wallets, watched
from prism_domain.watchlist.control import ControlLog, rules_from
from prism_domain.watchlist.control_topic import ControlTopic, control_end
from prism_domain.watchlist.rule_rows import copy_rules, write_rule
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import connect
from tests.support.key_shapes import HEX_KEY
from tests.support.serving import get, serve
from tests.support.stack import free_port, settings_of
from tests.support.storing import begin, busy_block, records_of, through
from tests.support.waiting import wait_for

KEY = "admin-key-0123456789"
TILL, OWN = address("till"), address("in the environment")


def evm(number):
    return f"0x{number:040x}"


@pytest.fixture(scope="module")
def api(shared_stack):
    settings = settings_of(shared_stack.env | {"WATCH_ADDRESSES": OWN})
    ControlLog(settings).announce(Publisher(settings))
    copy(shared_stack)
    with serve(shared_stack, ADMIN_KEYS=KEY) as http:
        http.headers["X-API-Key"] = KEY
        yield http


def copy(stack):
    with connect(stack.settings) as connection:
        copy_rules(connection, stack.settings)


def add(api, *addresses, expect=200, **fields):
    body = fields if "file" in fields else {"addresses": addresses, **fields}
    reply = api.post("/api/watch", json=body)
    assert reply.status_code == expect, reply.text
    return reply.json()


def walk(api, between=lambda: None, **params):
    page = get(api, "/api/watch", **params)
    rows = page["data"]
    while page["next_cursor"]:
        between()
        page = get(api, "/api/watch", cursor=page["next_cursor"], **params)
        rows += page["data"]
    assert (page["total"], page["up_to_date"]) == (len(rows), True)
    return rows


def test_a_change_holds_for_the_next_block_and_shows_at_once_with_no_writer(api, shared_stack):
    log = ControlLog(shared_stack.settings)
    with closing(ControlTopic(shared_stack.settings)) as stamp:
        added = add(api, {"address": f" {TILL}\n", "label": "=till"}, TILL)
        assert added == {"addresses": 1, "added": 1, "rules_version": stamp.version_in_force()}
        assert log.at(stamp.version_in_force()).watch.has(TILL)
        shown = get(api, f"/api/watch/{TILL}")
        assert (shown["label"], shown["chain_id"], shown["watched_from"]) == ("=till", 0, None)
        assert get(api, "/api/watch")["data"][0]["address"] == TILL
        assert shown["history"] is None
        assert add(api, TILL, **{"from": 5})["added"] == 0
        history = get(api, f"/api/watch/{TILL}")["history"]
        assert (history["from"], history["state"]) == (5, "waiting")
        assert api.delete(f"/api/watch/{TILL}").status_code == 200
        assert not log.at(stamp.version_in_force()).watch.has(TILL)
    for method in ("GET", "DELETE"):
        assert api.request(method, f"/api/watch/{TILL}").status_code == 404


def test_the_list_reads_the_same_before_and_after_the_writer_copies_it(api, shared_stack):
    dice, pool = random.Random(1), [[evm(n) for n in range(4)], [OWN, *map(address, "abc")]]
    for _ in range(3):
        for step in range(14):
            chosen = dice.sample(dice.choice(pool), 2)
            chain = {"chain_id": dice.choice([1, 8453])} if chosen[0] in pool[0] else {}
            chain = dice.choice([chain, chain, {}])
            if dice.random() < 0.35:
                reply = api.delete(f"/api/watch/{chosen[0]}", params=chain)
                assert reply.status_code in (200, 404, 409)
            else:
                add(api, chosen[0], {"address": chosen[1], "label": f"step {step}"}, **chain)
        filters = [{}, *({"chain_id": chain} for chain in (0, 1, 5))]
        before = [walk(api, limit=4, **chain) for chain in filters]
        assert walk(api, lambda: copy(shared_stack), limit=3) == before[0]
        assert [walk(api, **chain) for chain in filters] == before
        assert before[1] == [row for row in before[0] if row["chain_id"] == 0]
        assert before[2] == [row for row in before[0] if row["chain_id"] in (1, None)]


def test_an_evm_address_has_an_entry_for_each_chain_in_any_case(api):
    wallet = "0xfB6916095ca1df60bB79Ce92cE3Ea74c37c5d359"
    path = f"/api/watch/{wallet.swapcase()}"
    add(api, wallet, chain_id=1)
    assert api.get(path, params={"chain_id": 10}).status_code == 404
    add(api, wallet)
    shown = get(api, path)
    assert (shown["address"], shown["chain_id"]) == (wallet.lower(), 1)
    assert [other["chain_id"] for other in shown["also"]] == [None]
    assert get(api, path, chain_id=10)["chain_id"] is None
    refused = api.delete(path, params={"chain_id": 10})
    assert (refused.status_code, "every EVM chain" in refused.text) == (409, True)
    assert api.delete(path).status_code == 200
    assert api.get(path).status_code == 404
    api.delete(f"/api/watch/{OWN}")
    refused = api.delete(f"/api/watch/{OWN}")
    assert (refused.status_code, "WATCH_ADDRESSES" in refused.text) == (409, True)


BAD = {
    "addresses[1].address: 'nope' is neither": {"addresses": [TILL, {"address": "nope"}]},
    "addresses[0].label: a label has at most": {
        "addresses": [{"address": TILL, "label": "x" * 201}]
    },
    "addresses[0].label: a label cannot": {"addresses": [{"address": TILL, "label": "\0"}]},
    "addresses[0].label: ": {"addresses": [{"address": TILL, "label": "\ud800"}]},
    "addresses[0].lable: Extra": {"addresses": [{"address": TILL, "lable": "x"}]},
    "addresses: List should have at most 10000": {"addresses": [TILL] * (MAX_ADDRESSES + 1)},
    "addresses: List should have at least": {"addresses": []},
    "addresses: give either": {"addresses": [TILL], "file": TILL},
    "addresses: give either these": {},
    "file: line 3: '0x12' is neither": {"file": f"address\n{TILL}\n0x12"},
    "file: line 1: a label cannot": {"file": f"{TILL},\ud800"},
    "file: it holds no address": {"file": ""},
    "file: line 1: it holds more than one address": {"file": f"{TILL},{OWN}"},
    "column: it needs a file": {"addresses": [TILL], "column": "to"},
    "label: a label must not look like": {"addresses": [TILL], "label": HEX_KEY},
    "addresses[0].label: a label must not": {"addresses": [{"address": TILL, "label": HEX_KEY}]},
    "addresses[0].address: what looks like a private key": {"addresses": [HEX_KEY]},
    f"addresses[0].address: 0x{'aB' * 20} has a wrong checksum": {"addresses": ["0x" + "aB" * 20]},
    "chainId: Extra": {"addresses": [evm(1)], "chainId": 1},
    "chain_id: Input should be a valid integer": {"addresses": [evm(1)], "chain_id": True},
    f"chain_id: {TILL} is not an address of chain 1": {"addresses": [evm(1), TILL], "chain_id": 1},
    "from: history starts at one": {"addresses": [evm(1), TILL], "from": 5},
    "body: must be a JSON object": [TILL],
    "body: is not JSON": b'{"addresses": [',
    "": {"addresses": [TILL], "\ud800": 1},
    "There was an error parsing": b"[" * 100_000,
}


def test_a_bad_entry_is_named_and_nothing_is_applied(api, shared_stack):
    version = control_end(shared_stack.settings)
    for problem, body in BAD.items():
        reply = api.post("/api/watch", content=body if type(body) is bytes else json.dumps(body))
        assert reply.status_code == 400, problem
        assert reply.json()["error"].startswith(problem), reply.text
        assert HEX_KEY[:4] not in reply.text
    assert api.post("/api/watch?chain_id=1", json={"addresses": [evm(1)]}).status_code == 400
    assert control_end(shared_stack.settings) == version


def test_a_body_is_json_as_curl_and_windows_send_it_and_history_is_asked_for(api, shared_stack):
    body = json.dumps({"addresses": [evm(77)], "chain_id": 1, "from": 0}).encode("utf-8-sig")
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert api.post("/api/watch", content=body, headers=form).json()["added"] == 1
    change = shared_stack.records(topics.CONTROL)[-1].watch
    assert (change.HasField("history_from"), change.chain_id) == (True, 1)


def test_the_limit_holds_for_requests_at_once_and_counts_what_is_not_copied(api, monkeypatch):
    monkeypatch.setattr(
        "prism_domain.watchlist.entries.MAX_WATCHED", get(api, "/api/watch")["total"] + 3
    )

    def post(number):
        assert get(api, "/api/watch")["up_to_date"]
        return api.post("/api/watch", json={"addresses": [evm(100 + number)]}).status_code

    with ThreadPoolExecutor(6) as clients:
        assert sorted(clients.map(post, range(6))) == [200] * 3 + [409] * 3
    assert add(api, get(api, "/api/watch")["data"][0]["address"])["added"] == 0


def test_requests_that_wait_go_as_one_group_and_each_is_checked_against_those_before_it(
    api, shared_stack, monkeypatch
):
    topic, groups, go_on = api.app.state.control, [], threading.Event()
    send = topic._send

    def held(changes):
        groups.append(len(changes))
        assert go_on.wait(60)
        send(changes)

    monkeypatch.setattr(topic, "_send", held)
    one, two = evm(200), evm(201)
    requests = [
        lambda: add(api, evm(202))["added"],
        lambda: add(api, one, dry_run=True)["added"],
        lambda: add(api, one)["added"],
        lambda: add(api, one, two)["added"],
        lambda: api.delete(f"/api/watch/{one}").status_code,
        lambda: api.delete(f"/api/watch/{one}").status_code,
    ]
    with ThreadPoolExecutor(len(requests)) as clients:
        replies = []
        for request in requests:
            replies.append(clients.submit(request))
            wait_for(lambda: len(groups) + len(topic._queue) == len(replies))
        assert not any(reply.done() for reply in replies)
        go_on.set()
    assert ([reply.result() for reply in replies], groups) == ([1, 1, 1, 1, 200, 404], [1, 3])
    with serve(shared_stack, ADMIN_KEYS=KEY) as replica:
        replica.headers["X-API-Key"] = KEY
        assert [replica.get(f"/api/watch/{a}").status_code for a in (one, two)] == [404, 200]


def test_a_full_request_counts_whole_though_the_tables_have_only_its_first_part(
    api, shared_stack, monkeypatch
):
    monkeypatch.setattr(wallets, "_PART_BYTES", 200_000)
    copy(shared_stack)
    before = get(api, "/api/watch")
    entries = [{"address": evm(10**6 + n), "label": str(n)} for n in range(MAX_ADDRESSES)]
    version = add(api, *entries)["rules_version"]
    first = shared_stack.records(topics.CONTROL)[-3]
    assert (first.watch.part, first.watch.parts) == (0, 3)
    with connect(shared_stack.settings) as connection:
        write_rule(connection, version - 2, first)
    assert get(api, "/api/watch")["total"] == before["total"] + MAX_ADDRESSES
    assert get(api, f"/api/watch/{evm(10**6)}")["label"] == "0"

    monkeypatch.setattr(pending_changes, "MAX_PENDING_BYTES", 1000)
    monkeypatch.setattr(control, "WRITE_SECONDS", 1.5)
    assert get(api, "/api/watch") == before | {"up_to_date": False}
    error = add(api, TILL, expect=503)["error"]
    assert "writer" in error and error.endswith("nothing was changed")
    copy(shared_stack)
    assert get(api, "/api/watch")["total"] == before["total"] + MAX_ADDRESSES


def test_with_kafka_away_reads_go_on_and_a_write_says_whether_it_may_take_effect(
    api, shared_stack, monkeypatch
):
    monkeypatch.setattr(control, "WRITE_SECONDS", 0.5)
    away = {"KAFKA_BOOTSTRAP_SERVERS": f"127.0.0.1:{free_port()}", "ADMIN_KEYS": KEY}
    with serve(shared_stack, **away) as http:
        http.headers["X-API-Key"] = KEY
        error = add(http, TILL, expect=503)["error"]
        assert "Connection refused" in error and error.endswith("nothing was changed")
        assert get(http, f"/api/watch/{OWN}")["up_to_date"] is False
        assert "as far as the writer" in http.get(f"/api/watch/{TILL}").text
        assert http.get("/ready").status_code == 200

    # Kafka goes between the check and the write.
    topic = api.app.state.control
    topic._publisher = lost = Publisher(settings_of(away), topic._give_up_in_time)
    with monkeypatch.context() as patch:
        patch.setattr(pending_changes, "until", lambda _: lambda: 30)
        assert "may yet take effect" in add(api, TILL, expect=504)["error"]
    wait_for(lambda: not lost._producer.flush(0), "nothing to be left to send")
    monkeypatch.undo()
    assert add(api, TILL)["added"] == 1


def test_a_gap_that_is_filled_later_is_not_where_the_watching_began(stack, store):
    rules = rules_from(stack.settings)
    write_rule(store.connection, 1, ControlRecord(configuration=rules.configuration))
    write_rule(store.connection, 2, ControlRecord(watch=WatchChange(addresses=[TILL])))
    begin(store, 10, 14)
    for slot, version in {10: 1, 12: 1, 13: 2, 14: 2, 11: 2}.items():
        under = replace(rules, version=version)
        through(stack, store, records_of(stack, busy_block(slot), 0, under, origin=ORIGIN_INGEST))
    assert [wallet["watched_from"] for wallet in stack.query(watched.WATCHED_SQL)] == [13]


def test_a_search_finds_the_same_before_and_after_the_writer_copies_a_change(api, shared_stack):
    ann, bob, gone, safe = address("ann"), address("bob"), address("gone"), "0x" + "cd" * 19 + "ef"
    add(api, ann, gone, label="former name")
    copy(shared_stack)
    add(api, file=f'{ann},MÜLLER 100%\n{bob},"[a-z]^\\ _"\n{safe},Müller & Co')
    api.delete(f"/api/watch/{gone}")
    expected = {
        " müller ": {ann, safe},
        "0%": {ann},
        "[a-z]^\\ _": {bob},
        "m.ller": set(),
        "former": set(),
        gone: set(),
        bob: {bob},
        bob[:5]: {bob},
        bob[-5:]: {bob},
        bob[:3]: set(),
        safe.upper(): {safe},
    }
    for _ in range(2):
        for text, found in expected.items():
            assert {row["address"] for row in walk(api, search=text, limit=1)} == found, text
        assert [row["address"] for row in walk(api, search="müller", chain_id=1)] == [safe]
        copy(shared_stack)
    for blank in ("", " "):
        assert api.get("/api/watch", params={"search": blank}).status_code == 400


def test_a_file_can_hold_more_addresses_than_a_list(api, shared_stack):
    lines = [f"{evm(10**15 + n)};" for n in range(MAX_ADDRESSES + 1)]
    text = "\r\n".join(["\ufeffAddress;Name", f'{evm(999)};"Köln; Süd"', *lines])
    assert api.post("/api/watch", json={"file": text, "label": "bulk"}).json()["added"] == 10_002
    assert get(api, f"/api/watch/{evm(999)}")["label"] == "Köln; Süd"
    assert get(api, f"/api/watch/{evm(10**15)}")["label"] == "bulk"


def test_a_dry_run_shows_how_a_file_is_read_and_changes_nothing(api, shared_stack):
    wallet, version = evm(555), control_end(shared_stack.settings)
    text = f"from,to,note,chain\n{evm(1)},{wallet},a,1\n{evm(1)},{wallet},{HEX_KEY},gnosis\n"
    assert "`column`" in add(api, file=text, expect=400)["error"]
    tried = add(api, file=text, column="to", label="b", dry_run=True)
    assert (tried["added"], control_end(shared_stack.settings)) == (2, version)
    assert tried["preview"]["columns"] == {
        "header_line": 1,
        "address": {"number": 2, "title": "to"},
        "label": {"number": 3, "title": "note"},
        "chain": {"number": 4, "title": "chain"},
    }
    rows = [(wallet, 1, "a"), (wallet, 100, "b")]
    assert [tuple(row.values()) for row in tried["preview"]["rows"]] == rows
    assert add(api, file=text, column=2, label="b") == tried | {"rules_version": version + 2}
    before = get(api, f"/api/watch/{wallet}")
    assert [(e["address"], e["chain_id"], e["label"]) for e in (before, *before["also"])] == rows
    for _ in range(2):
        assert [row["chain_id"] for row in walk(api, search=wallet, limit=1)] == [100, 1]
        copy(shared_stack)
    assert get(api, f"/api/watch/{wallet}") == before
    assert add(api, f"gno:{wallet}")["added"] == 0
