"""Knows a wallet's secret by its shape, so that none is stored or repeated."""

import re

WITHHELD = "(withheld: it looks like a private key)"
SHORTEST = 44
"""32 bytes in base64."""

_BASE58, _HEX, _ALNUM = "[1-9A-HJ-NP-Za-km-z]", "[0-9a-fA-F]", "[0-9A-Za-z]"
_MIXED = "(?=[a-z]*[A-Z0-9])(?=[A-Z]*[a-z0-9])"
# Few sentences of twelve words lack all of these, and BIP-39's English list has none.
_PROSE = "[Tt]he|and|for|with|from|was|has|are|our|not|but|his|her|who|its|per|und|der|die|das"
_WORD = f"(?!(?:{_PROSE})(?![a-z]))(?:[A-Za-z][a-zà-ÿ]{{2,7}}|[A-Z]{{3,8}})"
_SHAPES = (
    f"{_MIXED}{_BASE58}{{80,90}}(?!{_ALNUM})",  # a Solana keypair
    f"[5KL9c]{_BASE58}{{50,51}}(?!{_ALNUM})",  # WIF
    f"(?:[A-Za-z]prv|suiprivkey1|nsec1){_ALNUM}{{40}}",
    "[0-9A-Za-z+/]{43}=",
    "[0-9A-Za-z+/]{86}==",
    r"(?:[0-9]{1,3}[\s,;]+){23}[0-9]",  # an array of bytes
    rf"(?:{_WORD}[\s,;.)0-9-]+){{11}}{_WORD}(?![A-Za-z])",  # a seed phrase, perhaps numbered
    "PRIVATE KEY-----",
)
# A transaction's hash is such hex too, and nothing tells the two apart.
SECRET = f"(?<!{_HEX}){_HEX}{{60,192}}(?!{_HEX})|(?<!{_ALNUM})(?:{'|'.join(_SHAPES)})"
"""PostgreSQL reads this pattern as Python does."""

_find = re.compile(SECRET).search


def looks_secret(text: str) -> bool:
    return len(text) >= SHORTEST and bool(_find(text))


def servable(label: str | None) -> str | None:
    """Earlier releases stored any label."""
    return WITHHELD if label and looks_secret(label) else label


def quoted(text: str) -> str:
    """For an error. Anything much longer than an address could be a secret of another shape."""
    if looks_secret(text[:1000]):
        return "what looks like a private key or a seed phrase"
    return repr(text) if len(text) <= 50 else f"a text of {len(text):,} characters"
