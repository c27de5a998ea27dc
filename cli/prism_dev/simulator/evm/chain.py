"""An endless EVM chain made from a seed, in the JSON that a node serves."""

from functools import lru_cache
from hashlib import sha256
from random import Random
from typing import Any, NamedTuple

Json = dict[str, Any]

TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
ORPHAN_EVERY = 20
REWARD = 10**16
LAP = 1000
"""After so many blocks the traffic comes again, each wallet in the part of the one before it."""
_WITHDRAWALS = 2
_LAP_STEP = int(sha256(b"lap").hexdigest(), 16)


class Mined(NamedTuple):
    block: Json
    receipts: list[Json]


def digest(label: str, length: int = 64) -> str:
    return "0x" + sha256(label.encode()).hexdigest()[:length]


WALLETS = tuple(digest(f"wallet {number}", 40) for number in range(200))
TOKENS = tuple(digest(f"token {number}", 40) for number in range(3))
SHOP = WALLETS[0]


def any_wallet(random: Random, lap: int = 0) -> str:
    return WALLETS[(random.randrange(len(WALLETS)) + lap) % len(WALLETS)]


def hash_in_lap(name: int, lap: int) -> str:
    """Of a transaction of the first lap, when it comes again. A negative lap leads back."""
    return f"0x{(name + lap * _LAP_STEP) % 2**256:064x}"


def _withdrawals(random: Random, number: int) -> list[Json]:
    return [
        {
            "index": hex(number * _WITHDRAWALS + turn),
            "validatorIndex": hex(random.randrange(10**6)),
            "address": any_wallet(random, number // LAP),
            "amount": hex(random.randrange(10**7, 2 * 10**7)),
        }
        for turn in range(_WITHDRAWALS)
    ]


class EvmChain:
    """Every twentieth block first appears as an orphan, which the next block replaces.

    `reward_rate` is the share of blocks in which the shop gains coin by no transaction.
    """

    repeats = True
    """False in a subclass whose blocks break the pattern of the laps."""

    def __init__(
        self,
        seed: int,
        transactions_per_block: int,
        epoch: int,
        seconds: float,
        reward_rate: float = 0,
    ) -> None:
        self.reward_rate = reward_rate
        self._seed, self._size = seed, transactions_per_block
        self._epoch, self._seconds = epoch, seconds
        self.mined = lru_cache(maxsize=16)(self.mine)

    def at(self, number: int, tip: int) -> Mined:
        return self.mined(number, self.is_orphan(number, tip))

    def is_orphan(self, number: int, tip: int) -> bool:
        return number == tip > 0 and number % ORPHAN_EVERY == 0

    def rewards(self, number: int) -> int:
        """The wei that the shop has gained by no transaction, up to and with this block."""
        return int(number * self.reward_rate) * REWARD

    def hash_of(self, number: int, orphan: bool = False) -> str:
        """It ends with the block's number, so that a look-up by hash needs no table."""
        return digest(f"block {self._seed}/{number}/{orphan}", 56) + f"{max(number, 0):08x}"

    def mine(self, number: int, orphan: bool) -> Mined:
        random = Random(f"{self._seed}/{number % LAP}/{orphan}")
        place = {"blockHash": self.hash_of(number, orphan), "blockNumber": hex(number)}
        pairs = [self._execute(random, place, number, index) for index in range(self._size)]
        block = {
            "number": hex(number),
            "hash": place["blockHash"],
            "parentHash": self.hash_of(number - 1),
            "timestamp": hex(int(self._epoch + number * self._seconds)),
            "gasUsed": hex(sum(int(receipt["gasUsed"], 16) for _, receipt in pairs)),
            "gasLimit": hex(60_000_000),
            "baseFeePerGas": hex(10**9),
            "withdrawals": _withdrawals(Random(self.hash_of(number % LAP, orphan)), number),
            "transactions": [transaction for transaction, _ in pairs],
        }
        return Mined(block, [receipt for _, receipt in pairs])

    def _execute(self, random: Random, place: Json, number: int, index: int) -> tuple[Json, Json]:
        nonce, turn = divmod(number * self._size + index, len(WALLETS))
        lap = number // LAP
        sender, receiver = WALLETS[(turn + lap) % len(WALLETS)], any_wallet(random, lap)
        token = random.choice(TOKENS) if random.random() < 0.5 else None
        failed, name = random.random() < 0.1, hash_in_lap(random.getrandbits(256), lap)
        place = place | {"transactionIndex": hex(index)}
        transaction = place | {
            "hash": name,
            "from": sender,
            "to": token or receiver,
            "value": hex(0 if token else int(random.expovariate(2) * 10**18)),
            "nonce": hex(nonce),
            "type": "0x2",
        }
        log = {
            "address": token,
            "topics": [TRANSFER_TOPIC, *(f"0x{end[2:]:0>64}" for end in (sender, receiver))],
            "data": f"0x{random.randrange(10**10):064x}",
            "logIndex": hex(index),
        }
        receipt = place | {
            "transactionHash": name,
            "status": hex(not failed),
            "gasUsed": hex(52_000 if token else 21_000),
            "effectiveGasPrice": hex(2 * 10**9),
            "logs": [log] if token and not failed else [],
        }
        return transaction, receipt
