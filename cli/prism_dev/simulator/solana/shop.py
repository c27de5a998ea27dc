"""A wallet whose balances run on from block to block, so that its statements add up.

Any block is made without those before it. So the balances are a function of the slot, and a block
holds whatever takes them from its parent's to its own.
"""

from random import Random

from prism_dev.simulator.block import SimTransaction
from prism_dev.simulator.build import SOL
from prism_dev.simulator.solana.accounts import Account, dollar_account
from prism_dev.simulator.solana.addresses import address, key_bytes, token_account
from prism_dev.simulator.solana.calls import (
    DOLLAR,
    close_account,
    memo,
    mint_to,
    sol_transfer,
    token_transfer,
)
from prism_dev.simulator.solana.intent import Intent

SHOP = address("simulated shop")
TILL = token_account(SHOP, DOLLAR)
REWARD = 2 * 10**6

_SUPPLIER = address("simulated supplier")
_KEYS = frozenset(map(key_bytes, (SHOP, TILL)))
_CUSTOMERS = 500
_FEE = 5000
_CENTS_A_SLOT = 2000
_CREDIT_RATE = 0.1


def shop_balances(seed: int, slot: int) -> tuple[int, int]:
    """After a slot that has a block: its lamports, and the base units of its dollars."""
    random = Random(f"shop's balances {seed}/{slot}")
    cents = (slot + 1) * _CENTS_A_SLOT + random.randrange(_CENTS_A_SLOT)
    return 50 * SOL + random.randrange(900) * 10**6, cents * 10_000


def shop_reward(slot: int, parent: int, rate: float) -> int:
    """The lamports that it gains before the block's first transaction."""
    return (int(slot * rate) - int(parent * rate)) * REWARD


def shops_partners() -> dict[str, Account]:
    """Their balances are new in each transaction."""
    accounts = {_SUPPLIER: Account(None)}
    for number in range(_CUSTOMERS):
        buyer = address(f"buyer {number}")
        accounts[buyer] = accounts[address(f"tipper {number}")] = Account(None)
        accounts[token_account(buyer, DOLLAR)] = dollar_account(buyer, None)
    return accounts


def pays_the_shop(sent: SimTransaction) -> bool:
    if _KEYS.isdisjoint(sent.keys):
        return False
    return any(row["owner"] == SHOP and row["post"] > row["pre"] for row in sent.balance_changes())


def shop_intents(seed: int, slot: int, parent: int, reward_rate: float) -> list[Intent]:
    """One for each asset. Some raise a balance with no transfer."""
    random = Random(f"shop {seed}/{slot}")
    (lamports, dollars), after = shop_balances(seed, parent), shop_balances(seed, slot)
    lamports += shop_reward(slot, parent, reward_rate)
    gained, sold = after[0] - lamports, after[1] - dollars
    buyer, tipper = (
        address(f"{who} {random.randrange(_CUSTOMERS)}") for who in ("buyer", "tipper")
    )
    order = f"order-{slot}"

    sale = memo(order), token_transfer(buyer, SHOP, sold, references=(address(order),))
    calls = (mint_to(buyer, SHOP, sold),) if random.random() < _CREDIT_RATE else sale
    intents = [Intent(random.randbytes(64), buyer, calls, balance=SOL, holding={TILL: dollars})]
    if gained < 0:
        payout = (sol_transfer(SHOP, _SUPPLIER, -gained - _FEE),)
        intents.append(Intent(random.randbytes(64), SHOP, payout, fee=_FEE, balance=lamports))
    elif gained:
        tip = sol_transfer(tipper, SHOP, gained, references=(address(f"tip-{slot}"),))
        if random.random() < 2 * _CREDIT_RATE:
            tip = close_account(address(f"wrapped {slot}"), SHOP, tipper, gained)
        signature, holding = random.randbytes(64), {SHOP: lamports}
        intents.append(Intent(signature, tipper, (tip,), balance=2 * SOL, holding=holding))
    return intents
