"""Payments and other credits hold each sum that reached a wallet once, by the real programs."""

import json
import struct

import pytest
from solders import system_program as system
from solders.account import Account
from solders.instruction import AccountMeta, Instruction
from solders.pubkey import Pubkey

from prism_core import raw
from prism_decode.refract import Refractor
from prism_decode.rules import Rules
from prism_nodes.solana_json import read_block
from tests.decode.test_asset_transfers_executed import TOKEN, TOKEN_2022, Bank, call
from tests.support.refracting import in_every_format, refract, saved

SOL, RENT = 10**9, 2_039_280
WRAPPED = {
    TOKEN: Pubkey.from_string("So11111111111111111111111111111111111111112"),
    TOKEN_2022: Pubkey.from_string("9pan9bMn5HatX4EJdBwg9VgCa7Uz5HL8N1m5D3NdXejP"),
}
ALL = Rules(balance_changes="all", version=1)


def received(found, wallet):
    """Its payments and its other credits, each as (asset, amount)."""

    def asset(row):
        return "SOL" if not row.mint else "wSOL" if row.mint[:4] in ("So11", "9pan") else "token"

    paid = [row for row in found["asset-transfer"] if row.destination_owner == str(wallet)]
    credited = [r for r in found["balance-change"] if r.owner == str(wallet) and r.other_credit]
    return (
        [(asset(row), row.received) for row in paid],
        sorted((asset(row), row.other_credit) for row in credited),
    )


def pay(source, destination, lamports):
    return system.transfer({"from_pubkey": source, "to_pubkey": destination, "lamports": lamports})


class Market:
    """A shop and a customer, who each have a native account that holds 5 SOL."""

    def __init__(self, program, folder):
        self.bank, self.program, self.folder = Bank(0), program, folder
        bank, self.mint = self.bank, WRAPPED[program]
        bank.svm.set_account(self.mint, Account(SOL, bytes(44) + b"\x09\x01" + bytes(36), program))
        bank.mints[self.mint] = program
        self.shop, self.customer, self.third = bank.wallets[1:]
        self.till, self.purse, self.spare = (bank.new_key() for _ in range(3))
        for key, owner in (self.till, self.shop), (self.purse, self.customer):
            bank.execute(self.open(key, owner, owner, 5 * SOL))

    def open(self, key, owner, payer, lamports=0, mint=None):
        ends = {"from_pubkey": payer, "to_pubkey": key, "lamports": RENT + lamports}
        create = system.create_account(ends | {"space": 165, "owner": self.program})
        return [create, call(self.program, b"\x12" + bytes(owner), key, mint or self.mint)]

    def send(self, source, destination, owner, amount):
        return call(self.program, struct.pack("<BQ", 3, amount), source, destination, signer=owner)

    def sync(self, key):
        return call(self.program, b"\x11", key)

    def close(self, key, destination, owner):
        return call(self.program, b"\x09", key, destination, signer=owner)

    def unwrap(self, key, destination, owner, amount=None):
        data = b"\x2d\0" if amount is None else struct.pack("<BBQ", 45, 1, amount)
        return call(self.program, data, key, destination, signer=owner)

    def nonce(self):
        """A new one of the customer's, and what withdraws from it."""
        key = self.bank.new_key()
        self.bank.execute(
            list(system.create_nonce_account(self.customer, key, self.customer, 9 * SOL))
        )
        ends = {"nonce_pubkey": key, "authorized_pubkey": self.customer}
        return lambda to, n: system.withdraw_nonce_account(ends | {"to_pubkey": to, "lamports": n})

    def token(self):
        return next(mint for mint, program in self.bank.mints.items() if program == self.program)

    def run(self, *steps):
        self.found = in_every_format(saved(self.folder, self.bank.execute(list(steps))), ALL)
        assert not self.found["dlq"]
        return received(self.found, self.shop)


@pytest.fixture(params=[TOKEN, TOKEN_2022], ids=["Token", "Token-2022"])
def m(request, tmp_path):
    return Market(request.param, tmp_path)


@pytest.fixture
def legacy(tmp_path):
    """The Token-2022 that LiteSVM holds is older than UnwrapLamports."""
    return Market(TOKEN, tmp_path)


def test_lamports_that_mirror_a_transfer_are_no_credit(m):
    assert m.run(m.send(m.purse, m.till, m.customer, SOL)) == ([("wSOL", SOL)], [])
    assert received(m.found, m.till) == ([], [])
    paid, closed = m.send(m.purse, m.till, m.customer, 7), m.close(m.till, m.shop, m.shop)
    assert m.run(paid, closed) == ([("wSOL", 7)], [("SOL", RENT)])


def test_lamports_sent_to_a_native_account_reach_its_owner_when_synced_or_closed(m):
    assert m.run(pay(m.customer, m.till, 3), m.sync(m.till)) == ([], [("wSOL", 3)])
    assert m.run(pay(m.customer, m.till, 4)) == ([], [])
    assert m.run(pay(m.shop, m.till, 50), m.sync(m.till)) == ([], [("wSOL", 4)])
    passed_on = pay(m.customer, m.till, 6), m.sync(m.till), m.send(m.till, m.purse, m.shop, 6)
    assert m.run(*passed_on) == ([], [("wSOL", 6)])
    closed = m.close(m.till, m.shop, m.shop)
    assert m.run(pay(m.customer, m.till, 8), closed) == ([], [("SOL", RENT + 8)])


def test_a_new_native_account_credits_only_what_others_put_in_beyond_its_rent(m):
    for payer, credit in (m.shop, 2), (m.customer, 72):
        key = m.bank.new_key()
        steps = *m.open(key, m.shop, payer, 70), pay(m.customer, key, 2), m.sync(key)
        assert m.run(*steps, pay(m.shop, key, 9)) == ([], [("wSOL", credit)])


@pytest.mark.parametrize("payer", ["shop", "third"])
def test_a_swap_through_a_temporary_account_credits_nothing_of_the_wallets_own(m, payer):
    opened = m.open(m.spare, m.shop, getattr(m, payer))
    wrapped = pay(m.shop, m.spare, 100), m.sync(m.spare)
    swapped = m.send(m.spare, m.purse, m.shop, 60), m.send(m.purse, m.spare, m.customer, 25)
    found = m.run(*opened, *wrapped, *swapped, m.close(m.spare, m.shop, m.shop))
    assert found == ([("wSOL", 25)], [] if payer == "shop" else [("SOL", RENT)])
    assert str(m.spare) not in {row.account for row in m.found["balance-change"]}


def test_what_passes_through_a_temporary_account_is_credited(m):
    steps = *m.open(m.spare, m.shop, m.shop), pay(m.customer, m.spare, 40), m.sync(m.spare)
    steps += m.send(m.spare, m.purse, m.shop, 40), m.close(m.spare, m.third, m.shop)
    assert m.run(*steps) == ([], [("wSOL", 40)])
    assert received(m.found, m.third) == ([], [("SOL", RENT)])


def test_anothers_native_account_that_is_closed_to_the_wallet_is_a_whole_credit(m):
    steps = m.close(m.purse, m.shop, m.customer), pay(m.shop, m.third, 5 * SOL + RENT)
    assert m.run(*steps) == ([], [("SOL", 5 * SOL + RENT)])
    (row,) = (row for row in m.found["balance-change"] if row.owner == str(m.shop))
    assert row.pre == row.post


def test_a_credit_is_not_netted_against_the_fee_or_any_stated_debit(m):
    withdraw = m.nonce()
    seeded = Pubkey.create_with_seed(m.shop, "seed", system.ID)
    ends = {"from_pubkey": m.shop, "to_pubkey": seeded, "base": m.shop, "seed": "seed"}
    created = system.create_account_with_seed(
        ends | {"lamports": SOL, "space": 0, "owner": system.ID}
    )
    debits = pay(m.shop, m.third, SOL), created, *m.open(m.spare, m.shop, m.shop)
    m.bank.payer = m.shop
    assert m.run(withdraw(m.shop, 700), *debits) == ([], [("SOL", 700)])
    assert received(m.found, seeded) == ([], [("SOL", SOL)])


def test_a_credit_that_no_instruction_states_is_whole_too(m):
    entry = m.bank.execute([pay(m.shop, m.third, SOL), *m.open(m.spare, m.shop, m.shop)])
    tx = saved(m.folder, entry)
    tx.meta.post_balances[tx.keys.index(bytes(m.shop))] += 900  # as a program of its own would
    tx.meta.post_balances[0] += 30
    found = in_every_format(tx, ALL)
    assert received(found, m.shop) == ([], [("SOL", 900)])
    assert received(found, m.bank.payer) == ([], [("SOL", 30)])


def test_a_mint_is_not_netted_against_a_burn_or_a_transfer(m):
    bank, mint = m.bank, m.token()
    own, other = bank.account(m.shop, mint), bank.account(m.third, mint)
    burn = call(m.program, struct.pack("<BQ", 8, 30), own, mint, signer=m.shop)
    steps = bank.mint_to(m.shop, mint, 50), burn, m.send(own, other, m.shop, 20)
    assert m.run(*steps) == ([], [("token", 50)])


def test_an_account_that_is_handed_over_is_a_credit_once(m):
    handed = call(m.program, b"\x06\x02\x01" + bytes(m.shop), m.purse, signer=m.customer)
    assert m.run(handed, m.send(m.purse, m.till, m.shop, 0)) == ([("wSOL", 0)], [("wSOL", 5 * SOL)])
    assert m.run(m.close(m.purse, m.shop, m.shop)) == ([], [("SOL", RENT)])


def test_unwrapped_lamports_are_a_payment_of_the_accounts_owner(legacy):
    m, reference = legacy, Pubkey(b"\x07" * 32)
    paid = m.unwrap(m.purse, m.shop, m.customer, 2 * SOL)
    paid = Instruction(TOKEN, paid.data, [*paid.accounts, AccountMeta(reference, False, False)])
    assert m.run(paid, pay(m.third, m.shop, 1)) == ([("SOL", 1), ("SOL", 2 * SOL)], [])
    row, (listed,) = m.found["asset-transfer"][1], m.found["reference"]
    assert (row.source, row.source_owner, row.decimals) == (str(m.purse), str(m.customer), 9)
    assert (listed.ordinal, listed.reference) == (1, str(reference))
    assert m.run(m.unwrap(m.till, m.shop, m.shop, SOL), m.unwrap(m.till, m.shop, m.shop)) == (
        [],
        [],
    )


def test_the_amount_of_an_unwrap_of_everything_is_worked_out(legacy):
    m = legacy
    everything = m.unwrap(m.purse, m.shop, m.customer)
    topped_up = pay(m.customer, m.purse, 70), m.sync(m.purse)
    assert m.run(m.send(m.purse, m.till, m.customer, SOL), everything)[0][1] == ("SOL", 4 * SOL)
    assert m.run(*topped_up, everything) == ([("SOL", 70)], [])
    assert m.run(*topped_up, everything, m.close(m.purse, m.third, m.customer)) == (
        [("SOL", 70)],
        [],
    )
    assert received(m.found, m.third) == ([], [("SOL", RENT)])
    # Nothing tells the amount from the rent here, so both are one credit.
    opened = m.open(m.purse, m.customer, m.customer, 70)
    found = m.run(*opened, everything, m.close(m.purse, m.shop, m.customer))
    assert found == ([], [("SOL", RENT + 70)])


def test_excess_lamports_are_a_payment(m):
    m.bank.execute(m.open(m.spare, m.customer, m.customer, 2 * SOL, m.token()))
    withdrawn = call(m.program, b"\x26", m.spare, m.shop, signer=m.customer)
    assert m.run(pay(m.third, m.spare, 5), withdrawn) == ([("SOL", 2 * SOL + 5)], [])
    assert m.found["asset-transfer"][1].source_owner == str(m.customer)
    assert m.run(withdrawn) == ([], [])
    m.bank.svm.airdrop(m.token(), SOL)
    before = m.bank.svm.get_balance(m.shop)
    found = m.run(call(m.program, b"\x26", m.token(), m.shop, signer=m.bank.payer))
    assert found == ([("SOL", m.bank.svm.get_balance(m.shop) - before)], [])


SHOP = "FTPuMrT5xzx1SVyB8bBu9sES4x583jSqJYuqg2oLtfso"


@pytest.mark.parametrize(
    ("name", "wallet", "wanted"),
    [
        ("100.vote-withdraw", SHOP, ([], [("SOL", 150 * SOL)])),
        ("100.unwrap-lamports", SHOP, ([("SOL", 2 * SOL)], [])),
        ("100.wsol-transfer", SHOP, ([("wSOL", 4 * SOL)], [])),
        (
            "400000001.wsol-wrap-and-unwrap",
            "4JFUYbFFrYNWXZeX33kG3bLEfpD4NFXbuNKi6jAhZQuf",
            ([], [("wSOL", 3 * SOL)]),
        ),
        (
            "400000001.wsol-wrap-and-unwrap",
            "FuSuLYgwaebgAzTYT7odsAih8qJAc1PNMSxicMxpH83J",
            ([("wSOL", 4 * SOL)], [("SOL", RENT)]),
        ),
    ],
)
def test_a_saved_case_under_a_watch_list(recorded, name, wallet, wanted):
    data = (recorded / f"cases/money/{name}.json").read_bytes()
    block = read_block(data, json.loads(data)["parentSlot"] + 1)
    rules = Rules(watch_addresses=frozenset([wallet]), version=1)
    found = refract(raw.pack(block.header, block.transactions), Refractor(lambda _: rules))
    assert received(found, wallet) == wanted
