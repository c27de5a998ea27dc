"""The contracts under whose names an EVM chain's own coin also appears."""

from typing import NamedTuple

from prism_core.chain import NATIVE

EIP_7708 = "0x" + "f" * 39 + "e"
ZKSYNC_BASE_TOKEN = f"0x{0x800A:040x}"
COIN_LOGGERS = (EIP_7708, ZKSYNC_BASE_TOKEN)
"""A chain that has one logs a Transfer from it for each movement of the coin. Nobody can deploy a
contract to either address, so this holds whatever the chain's id."""

ALWAYS_LOGGED = (300, 324, 5042)
"""ZKsync Era, its testnet and Arc have done so since their first block."""

ZKSYNC_BOOTLOADER = f"0x{0x8001:040x}"
"""It takes a transaction's whole gas limit, and refunds what was not used."""

COIN_LOGS = "coin-logs"
"""Among a manifest's projections: the block's logs show the coin that contracts sent."""

POLYGON_COIN = f"0x{0x1010:040x}"
"""Its `transfer` takes the coin as the call's value, and sends it on."""


class CoinToken(NamedTuple):
    """An ERC-20 contract whose balances are those of the coin."""

    address: str
    wei_per_unit: int = 1


_CELO = CoinToken("0x471ece3750da237f93b8e339c536989b8978a438")
COIN_TOKENS = {
    **dict.fromkeys((137, 80002), CoinToken(POLYGON_COIN)),
    **dict.fromkeys((1284, 1285, 1287), CoinToken(f"0x{0x802:040x}")),  # Moonbeam's networks
    **dict.fromkeys((5042, 5042002), CoinToken("0x36" + "0" * 38, 10**12)),  # Arc's USDC
    **dict.fromkeys((42220, 11142220), _CELO),
    44787: CoinToken("0xf194afdf50b03e69bd7d057c1aa9e10c9954e4c9"),  # Celo's Alfajores
}


def coin_contracts(chain_id: int) -> dict[str, int]:
    """Each with the wei in its smallest unit."""
    own = [COIN_TOKENS[chain_id]] if chain_id in COIN_TOKENS else []
    return dict.fromkeys(COIN_LOGGERS, 1) | dict(own)


def wei_per_unit(chain_id: int, asset: str) -> int | None:
    """For `native` or any other name of the coin, what to divide wei by. None for a token."""
    return 1 if asset == NATIVE else coin_contracts(chain_id).get(asset)
