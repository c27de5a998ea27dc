"""Chains as address lists name them: by id, by the short name of ERC-3770, or in words."""

import re
from functools import lru_cache

from prism_core.chain import MAX_CHAIN_ID, SOLANA

_NAMES = {
    SOLANA: "solana sol",
    1: "eth ethereum",
    10: "oeth op optimism",
    25: "cro cronos",
    30: "rsk rootstock",
    31: "trsk",
    56: "bnb bsc bnbchain bnbsmartchain binancesmartchain",
    97: "bnbt",
    100: "gno gnosis gnosischain xdai",
    130: "unichain",
    137: "matic pol polygon polygonpos",
    146: "sonic",
    196: "okb xlayer",
    204: "opbnb",
    250: "ftm fantom",
    324: "zksync zksyncera",
    480: "wc worldchain",
    1101: "zkevm polygonzkevm",
    1284: "mbeam moonbeam",
    1285: "mriver moonriver",
    5000: "mnt mantle",
    8453: "base",
    10200: "chi chiado",
    17000: "holesky",
    34443: "mode",
    42161: "arb1 arbitrum arbitrumone",
    42170: "arbnova arbitrumnova",
    42220: "celo",
    43113: "fuji",
    43114: "avax avalanche avalanchecchain",
    57073: "ink",
    59144: "linea",
    80002: "polygonamoy amoy",
    80094: "berachain",
    81457: "blast",
    84532: "basesep basesepolia",
    421614: "arbsep arbitrumsepolia",
    534352: "scr scroll",
    7777777: "zora",
    11155111: "sep sepolia",
    11155420: "opsep opsepolia",
    1313161554: "aurora",
}
_IDS = {name: chain_id for chain_id, names in _NAMES.items() for name in names.split()}
# The last is how a spreadsheet may save a whole number.
_NUMBER = re.compile(r"(?:evm-|eip155:)?([0-9]{1,16}|0x[0-9a-f]{1,13})(?:[.,]0+)?")


@lru_cache(maxsize=256)
def chain_named(text: str) -> int | None:
    """None for a name that is not known here."""
    text = text.strip().lower()
    if number := _NUMBER.fullmatch(text):
        chain_id = int(number[1], 16 if "x" in number[1] else 10)
        return chain_id if chain_id <= MAX_CHAIN_ID else None
    return _IDS.get(re.sub(r"[\s_-]", "", text).removesuffix("mainnet"))
