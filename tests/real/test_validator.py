"""Payments, events and books on `solana-test-validator`: `make validator-check`."""

import base64
import json
import os
import struct
import subprocess
from functools import partial
from itertools import pairwise
from pathlib import Path

import httpx
import pytest
from solders.account import Account
from solders.hash import Hash
from solders.instruction import AccountMeta, Instruction
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.system_program import create_account, transfer
from solders.transaction import Transaction

from prism_dev.local.ports import listening
from prism_dev.local.programs import conda
from prism_domain.events.webhooks.filters import DEFAULT_TYPES
from tests.support.health import wait_healthy, wait_states
from tests.support.receiver import LOOPBACK, Receiver
from tests.support.serving import get, serve
from tests.support.solana_market import HAPPENINGS, SOL, Market, balances_in, ends, told
from tests.support.stack import free_port
from tests.support.tools import FOLDER
from tests.support.twins import WORKERS, twins
from tests.support.waiting import wait_for, wait_until_equal

TOKEN = Pubkey.from_string("TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA")
MEMO = Pubkey.from_string("MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr")
RENT = 10**7


class Validator:
    def __init__(self, port, payer):
        self.port, self.payer = port, payer

    def call(self, method, *params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        reply = httpx.post(f"http://127.0.0.1:{self.port}", json=body, timeout=60).json()
        assert "error" not in reply, reply
        return reply["result"]

    def send(self, instructions, *signers):
        return self.execute(instructions, [self.payer, *signers])[0]

    def execute(self, instructions, signers):
        """The first signer pays. Returns the signature, and whether it succeeded."""
        latest = self.call("getLatestBlockhash", {"commitment": "confirmed"})["value"]["blockhash"]
        signed = Transaction.new_signed_with_payer(
            instructions, signers[0].pubkey(), signers, Hash.from_string(latest)
        )
        options = {"encoding": "base64", "skipPreflight": True}
        name = self.call("sendTransaction", base64.b64encode(bytes(signed)).decode(), options)

        def confirmed():
            (found,) = self.call("getSignatureStatuses", [name])["value"]
            return found and found["confirmationStatus"] != "processed" and found

        return name, wait_for(confirmed, "the transaction")["err"] is None

    def accounts(self, keys):
        """The confirmed slot, and the accounts after it by address."""
        addresses, options = list(map(str, keys)), {"commitment": "confirmed", "encoding": "base64"}
        reply = self.call("getMultipleAccounts", addresses, options)
        found = (each and _account(**each) for each in reply["value"])
        return reply["context"]["slot"], dict(zip(addresses, found, strict=True))

    def account(self, key):
        return self.accounts([key])[1][str(key)]

    def pay(self, to, lamports):
        return transfer({"from_pubkey": self.payer.pubkey(), "to_pubkey": to, "lamports": lamports})

    def open(self, account, space):
        keys = {"from_pubkey": self.payer.pubkey(), "to_pubkey": account.pubkey()}
        return create_account(keys | {"lamports": RENT, "space": space, "owner": TOKEN})


def _account(lamports, data, owner, **_):
    return Account(lamports, base64.b64decode(data[0]), Pubkey.from_string(owner))


def token_call(data, *accounts, signer=None):
    metas = [AccountMeta(account.pubkey(), False, True) for account in accounts]
    return Instruction(TOKEN, data, metas + ([AccountMeta(signer, True, False)] if signer else []))


def memo(text):
    return Instruction(MEMO, text.encode(), [])


@pytest.fixture(scope="module")
def validator(tmp_path_factory):
    rocksdb = conda("rocksdb", "9.9", FOLDER)
    if not (program := FOLDER / "agave/solana-test-validator").exists():
        script = Path(__file__).with_name("build-validator.sh")
        subprocess.run([script, program.parent, rocksdb], check=True)
    payer, ledger = Keypair(), tmp_path_factory.mktemp("ledger")
    # Its WebSocket takes the port after its RPC's.
    port = next(low for low, high in pairwise(iter(free_port, None)) if high == low + 1)
    flags = (
        f"--quiet --bind-address 127.0.0.1 --rpc-port {port} --faucet-port {free_port()} "
        f"--mint {payer.pubkey()} --rpc-pubsub-enable-block-subscription "
        f"--ticks-per-slot {os.environ.get('TICKS_PER_SLOT', 64)}"  # fewer suit a busy machine
    )
    # Else RocksDB allocates with its jemalloc, and asks the C library for the size.
    env = os.environ | {"LD_PRELOAD": str(rocksdb / "lib/libjemalloc.so.2")}
    process = subprocess.Popen([program, "--ledger", ledger, *flags.split()], env=env)
    try:
        ports = port, port + 1
        wait_for(lambda: process.poll() is not None or all(map(listening, ports)), "its ports", 300)
        assert process.poll() is None, (ledger / "validator.log").read_text()[-2000:]
        node = Validator(port, payer)
        wait_for(lambda: node.call("getSlot") > 1, "finality", 300)
        yield node
    finally:
        process.kill()
        process.wait()


@pytest.mark.timeout(5400)  # the first run compiles the validator
@pytest.mark.parametrize("mode", ["websocket", "poll"])
def test_a_payment_with_a_memo_in_sol_and_in_a_token_reaches_the_webhook(stack, validator, mode):
    payer, shop = validator.payer.pubkey(), Keypair().pubkey()
    mint, purse, till = (Keypair() for _ in range(3))
    stack.env |= {
        "STREAM_MODE": mode,
        "RPC_WS_ENDPOINT": f"ws://127.0.0.1:{validator.port + 1}",
        "RPC_HTTP_ENDPOINT": f"http://127.0.0.1:{validator.port}",
        "WEBHOOK_PRIVATE_HOSTS": LOOPBACK,
    }
    since = validator.call("getSlot")
    early = validator.send([validator.pay(shop, 10**9), memo("before it was watched")])
    assert "Faults: 0." in stack.run("doctor")
    with serve(stack) as api, Receiver() as receiver:
        stack.start_pipeline()
        stack.start("notifier").wait_ready()
        stack.start("history").wait_ready()
        ingest = stack.start("ingest")
        wait_states(api, {"RPC_HTTP_ENDPOINT" if mode == "poll" else "RPC_WS_ENDPOINT": "active"})
        wait_healthy(api)
        stack.run("watch", "add", shop, "--from", since, "--wait")
        receiver.subscribe(stack, "payment.finalized")

        setup = [
            validator.open(mint, 82),
            token_call(b"\x14\x06" + bytes(payer) + b"\0", mint),
            *(validator.open(account, 165) for account in (purse, till)),
            token_call(b"\x12" + bytes(payer), purse, mint),
            token_call(b"\x12" + bytes(shop), till, mint),
            token_call(struct.pack("<BQ", 7, 10**9), mint, purse, signer=payer),
        ]
        validator.send(setup, mint, purse, till)
        in_sol = validator.send([validator.pay(shop, 2 * 10**9), memo("invoice 1 ☕")])
        moving = token_call(struct.pack("<BQB", 12, 25_000_000, 6), purse, mint, till, signer=payer)
        in_token = validator.send([memo("invoice 2"), moving])
        failed = validator.send([memo("too much"), validator.pay(shop, 2**63)])

        def arrived():
            rows = {event["data"]["signature"]: event["data"] for event in receiver.events()}
            return rows.keys() >= {in_sol, in_token} and rows

        rows = wait_for(arrived, "both webhooks", 180)
        assert [
            (rows[name]["mint"], rows[name]["received"], [m["memo"] for m in rows[name]["memos"]])
            for name in (in_sol, in_token)
        ] == [
            ("SOL", "2000000000", ["invoice 1 ☕"]),
            (str(mint.pubkey()), "25000000", ["invoice 2"]),
        ]
        assert not receiver.forged

        page = get(api, "/api/payments", to=str(shop))
        assert {row["signature"] for row in page["data"]} == {early, in_sol, in_token}
        assert page["complete_from"] <= since
        assert "InstructionError" in str(get(api, f"/api/transactions/{failed}")["error"])
        statement = get(api, f"/api/addresses/{shop}/statement")
        assert (statement["closing"], statement["complete"]) == (str(3 * 10**9), True)
        first, last = wait_healthy(api)["complete_from"], rows[in_token]["slot"]
        assert " 0 differences" in stack.run("verify", "--from", first, "--to", last)
        assert (ingest.stop(), "WARNING" in ingest.output) == (0, False)


@pytest.mark.timeout(5400)
def test_after_a_walk_the_books_are_the_validators_and_each_credit_is_told_once(stack, validator):
    customer = Keypair()
    validator.send([validator.pay(customer.pubkey(), 1000 * SOL)])
    market = Market(validator, customer, seed=1)
    shops = [market.new_shop(*market.plain), market.new_shop()]
    stack.env |= {
        "RPC_WS_ENDPOINT": f"ws://127.0.0.1:{validator.port + 1}",
        "RPC_HTTP_ENDPOINT": f"http://127.0.0.1:{validator.port}",
        "WEBHOOK_PRIVATE_HOSTS": LOOPBACK,
    }

    def checkpoint():
        slot, accounts = validator.accounts([*shops, *market.token_accounts])
        return slot, balances_in(accounts)

    with serve(stack) as api, Receiver() as receiver:

        def books():
            return [(str(shop), str(asset)) for shop in shops for asset in ("SOL", *market.mints)]

        def wait_reconciled(slot):
            for wallet, asset in books():
                page = partial(get, api, "/api/payments", to=wallet, mint=asset, limit=1)
                wait_for(lambda page=page: (page()["reconciled_through"] or 0) >= slot, asset, 300)

        stack.start_pipeline()
        reconciler = stack.start("reconciler").wait_ready()
        stack.start("notifier").wait_ready()
        stack.run("watch", "add", *shops)
        receiver.subscribe(stack, ",".join(DEFAULT_TYPES))
        stack.start("ingest").wait_ready()
        wait_reconciled(checkpoint()[0])

        checkpoints = [checkpoint()]
        for _ in range(4):
            for _ in range(6):
                market.happen()
            checkpoints.append(checkpoint())
        assert market.happened.keys() == set(HAPPENINGS)
        wait_reconciled(checkpoints[-1][0])

        stretches = [*pairwise(checkpoints), (checkpoints[0], checkpoints[-1])]
        for (after, opening), (through, closing) in stretches:
            for book in books():
                assert ends(api, *book, after, through) == (opening[book], closing[book]), book
        wait_until_equal(lambda: dict(told(receiver.events())), dict(market.credits))
        assert not stack.query("SELECT * FROM entries WHERE kind = 'unexplained'")
        assert not receiver.forged
        assert (reconciler.stop(), "WARNING" in reconciler.output) == (0, False)


BUDGET = "ComputeBudget111111111111111111111111111111"
BUDGET_IDL = {
    "address": BUDGET,
    "metadata": {"name": "budget", "version": "1", "spec": "0.1.0"},
    "instructions": [
        {
            "name": "set_limit",
            "discriminator": [2],
            "accounts": [],
            "args": [{"name": "units", "type": "u32"}],
        }
    ],
}


@pytest.mark.timeout(5400)
@pytest.mark.parametrize("mode", ["websocket", "poll"])
def test_following_the_wallets_gives_the_money_that_reading_every_block_does(
    servers, tmp_path, validator, mode
):
    customer = Keypair()
    validator.send([validator.pay(customer.pubkey(), 1000 * SOL)])
    market = Market(validator, customer, seed=int.from_bytes(bytes(customer.pubkey())))
    shops = [market.new_shop(*market.plain), market.new_shop()]
    env = {
        "STREAM_MODE": mode,
        "RPC_WS_ENDPOINT": f"ws://127.0.0.1:{validator.port + 1}",
        "RPC_HTTP_ENDPOINT": f"http://127.0.0.1:{validator.port}",
        "RECONCILE_RATE": "10",
    }

    def reach():
        slot = validator.call("getSlot", {"commitment": "confirmed"})
        for stack in pair.both:
            through = partial(get, stack.api, "/api/status")
            wait_for(lambda t=through: (t()["complete_through"] or 0) >= slot, "the range", 300)
        return slot

    with twins(servers, tmp_path, **env) as pair:
        pair.start(*WORKERS)
        pair.run("watch", "add", *shops)
        (idl := tmp_path / "budget.json").write_text(json.dumps(BUDGET_IDL))
        pair.run("decoder", "add", idl, "--name=budget")
        pair.start("ingest")
        reach()
        till = Keypair().pubkey()
        terms = {"chain": "solana", "asset": "native", "amount": str(SOL), "to": str(till)}
        keys = [Pubkey.from_string(way["reference"]) for way in pair.invoice("paid", 600, **terms)]
        plain = validator.pay(till, SOL)
        references = [AccountMeta(key, False, False) for key in keys]
        validator.send([Instruction(plain.program_id, plain.data, [*plain.accounts, *references])])
        pair.invoice("unpaid", 60, **terms)
        for turn in range(4):
            if turn == 2:  # what happens meanwhile is found by signatures
                pair.wallets.running.pop("ingest").kill()
            for _ in range(6):
                market.happen()
            validator.send(
                [Instruction(Pubkey.from_string(BUDGET), struct.pack("<BI", 2, 999), [])]
            )
            if turn == 2:
                pair.wallets.launch("ingest")
        assert market.happened.keys() == set(HAPPENINGS)
        through = reach()
        unended = "SELECT 1 FROM invoices WHERE ended_at IS NULL"
        wait_for(lambda: not any(stack.query(unended) for stack in pair.both), "the invoices", 300)

        found = pair.wait_same({0: through}, ["budget.call_set_limit"])
        assert found["invoices"] == {("paid", "invoice.paid"), ("unpaid", "invoice.expired")}
        assert len(found["events"]) > 8 and len(found["budget.call_set_limit"]) == 4
        assert not found["unexplained"]
        assert pair.wallets.count("blocks") < pair.chain.count("blocks") / 2
        repaired = pair.wallets.running["reconciler"].metric("indexer_blocks_repaired_total")
        assert mode == "poll" or not repaired
