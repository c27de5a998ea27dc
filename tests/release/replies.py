"""What the API replies, and a comparison that allows a later release only to say more."""

import json
from itertools import groupby, islice

import httpx

from prism_dev.simulator.build import DOLLAR
from prism_dev.simulator.chain import FIRST_SLOT
from prism_dev.simulator.evm.node import CHAIN_ID
from tests.release.chains import FIRST_BLOCK, WALLETS, A
from tests.support.waiting import wait_until_equal

EVM = f"/api/evm/{CHAIN_ID}"
CLAIM = ("complete_from", "complete_through")


def fixed_urls(chains):
    """Those whose replies later blocks do not change, orphans' rows among them."""
    last, top = chains.node.tip, chains.evm_tip
    early, late = (chains.solana.kept(slot, [A]) for slot in (FIRST_SLOT, last))
    payer = early["transactions"][0]["fee_payer"]
    lists = [
        "blocks?",
        "transactions?",
        "transactions?success=false&offset=3",
        f"transactions?fee_payer={payer}",
        "transactions?since=2025-10-09T08:53:22Z&until=1760000006",
        "transfers?",
        f"transfers?receiver={A}&min_amount=2.00000601",
        "memos?",
        "memos?memo=refused",
        "memos?prefix=invoice 101",
        f"payments?to={A}&mint=SOL",
        f"payments?to={A}&mint={DOLLAR}&memo=invoice {last}",
        f"addresses/{payer}/transfers?direction=out",
        *(f"payments?to={wallet}" for wallet in WALLETS),
        *(f"addresses/{wallet}/transfers?" for wallet in WALLETS),
    ]
    tx = chains.evm.mined(FIRST_BLOCK, False).block["transactions"][0]
    evm_lists = ["blocks?", "transactions?", "transactions?success=false", "transfers?"]
    evm_lists += ["token-transfers?", f"transactions?address={tx['from']}"]
    hashes = [tx["hash"]] + [
        chains.evm.mined(number, orphan).block["transactions"][0]["hash"]
        for number, _ in chains.orphans[CHAIN_ID]
        for orphan in (False, True)
    ]
    rows = [row for each in (early, late) for row in each["memos"]]
    return [
        *(f"/api/{query}&to_slot={last}&limit=25" for query in lists),
        *(f"/api/transactions/{row['signature']}" for row in rows),
        *(f"/api/slots/{slot}" for slot in range(FIRST_SLOT, last + 1)),
        "/api/failures?since=1760000000&until=1760000006",
        *(f"{EVM}/{query}&to_block={top}&limit=25" for query in evm_lists),
        *(f"{EVM}/transactions/{name}" for name in hashes),
        *(f"{EVM}/blocks/{number}" for number in range(FIRST_BLOCK - 1, top + 1)),
        "/api/blocks?limit=501",
        "/api/payments",
    ]


def record(api, urls):
    """By URL, its status and body. Each later page is there too, under its cursor."""
    replies = {}
    for url in map(httpx.URL, urls):
        while url:
            reply = api.get(url)
            replies[str(url)] = reply.status_code, (body := reply.json())
            cursor = isinstance(body, dict) and body.get("next_cursor")
            url = cursor and url.copy_set_param("cursor", cursor)
    return replies


def assert_same_replies(api, released):
    """All but the range that /api/payments claims, which the release stated for any wallet."""
    for url, (code, body) in released.items():
        if url.startswith("/api/payments?"):
            body = {name: value for name, value in body.items() if name not in CLAIM}
        now = (reply := api.get(url)).json()
        if url.startswith("/api/events?"):  # the reconciler may have added some
            now, body = now["data"][: len(body["data"])], body["data"]
        assert (url, reply.status_code, _like(now, body)) == (url, code, body)


def _like(now, was):
    """Without the fields that have been added since."""
    if isinstance(now, dict) and isinstance(was, dict):
        return {name: _like(now[name], was[name]) for name in was if name in now}
    if isinstance(now, list) and isinstance(was, list):
        return [*map(_like, now, was), *now[len(was) :]]
    return now


def claim(api, wallet):
    page = api.get("/api/payments", params={"to": wallet}).json()
    return tuple(page[name] for name in CLAIM)


def streamed_memos(api, after, count):
    """The next events' ids, and their rows' ids."""

    def events(lines):
        for _, group in groupby(lines, bool):
            event = dict(line.split(": ", 1) for line in group if ": " in line)
            if event.get("event") == "memo":
                yield event.get("id"), json.loads(event["data"])["id"]

    with api.stream("GET", "/api/stream?events=memo", headers={"Last-Event-ID": after}) as reply:
        return list(islice(events(reply.iter_lines()), count))


def wait_final(api, chains):
    """Until just the blocks that the nodes call final are flagged so, with all their rows."""
    slots = chains.solana.slots(FIRST_SLOT, chains.node.tip)
    numbers = range(FIRST_BLOCK, chains.evm_tip + 1)
    for root, height, heights, final in [
        ("/api", "slot", slots, chains.node.finalized),
        (EVM, "block_number", numbers, chains.evm_final),
    ]:
        for path in ("blocks", "transactions"):

            def flags(url=f"{root}/{path}?limit=500", height=height):
                pages = record(api, [url]).values()
                return {(row[height], row["finalized"]) for _, p in pages for row in p["data"]}

            wait_until_equal(flags, {(each, each <= final) for each in heights}, timeout=30)
