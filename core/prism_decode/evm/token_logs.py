"""What a log says of a token's balances."""

import re
from typing import NamedTuple

from prism_decode.evm.read_json import Log

TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
"""keccak256("Transfer(address,address,uint256)")"""
DEPOSIT = "0xe1fffcc4923d04b559f4d29a8bfc6cda04eb5b0d3c460751c2402c5c5cc9109c"
"""keccak256("Deposit(address,uint256)")"""
WITHDRAWAL = "0x7fcf532c15f0a6db0bd6d0e038bea71d30d808c7d98cb3bf7268a95bf5081b65"
"""keccak256("Withdrawal(address,uint256)")"""

NOBODY = "0x" + "0" * 40

_WORD = re.compile(r"[0-9a-fA-F]{64}")


class Transfer(NamedTuple):
    sender: str
    receiver: str
    value: int


def event_of(log: Log) -> str | None:
    return log.topics[0].lower() if log.topics else None


def read_transfer(log: Log) -> Transfer | None:
    """An ERC-20 Transfer. As in any ABI decoder, what follows the amount is ignored."""
    topics = log.topics
    if len(topics) == 3 and topics[0].lower() == TRANSFER and (amount := _WORD.match(log.data, 2)):
        return Transfer(_address(topics[1]), _address(topics[2]), int(amount[0], 16))
    return None


def is_unreadable_transfer(log: Log) -> bool:
    """ERC-721 has the same first topic, with a fourth one and no data."""
    is_nft = len(log.topics) == 4 and log.data == "0x"
    return event_of(log) == TRANSFER and not is_nft and not read_transfer(log)


def addresses_in(log: Log) -> list[str]:
    """Each argument, read as if it were one."""
    return sorted({*map(_address, log.topics[1:] + _WORD.findall(log.data, 2))} - {NOBODY})


def _address(word: str) -> str:
    return f"0x{word[-40:].lower()}"
