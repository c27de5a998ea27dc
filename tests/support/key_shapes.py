"""Wallets' secrets as generators write them. None guards anything."""

import base64
import json
import re
import unicodedata
from hashlib import sha256

from solders.keypair import Keypair

_SEED = sha256(b"no wallet's key").digest()
_PAIR = Keypair.from_seed(_SEED)
_BASE58 = str(_PAIR) * 2
_WORDS = "legal winner thank year wave sausage worth useful legal winner thank yellow"
_FRENCH = "abaisser abandon abdiquer abeille abolir éclair forêt théorie abrasif élève acier agence"
_SPANISH = "lápiz árbol avión bahía balcón básico buzón cajón período niño célula césped"
_JAPANESE = (
    "あいさつ あいだ あおぞら あきる あける あさい あさひ あしあと あじ あずき あそぶ あたる"
)
_KOREAN = "가격 가끔 가난 가능 가득 가르침 가뭄 가방 가상 가슴 가운데 가을"

HEX_KEY = _SEED.hex()
SECRETS = {
    "hex": HEX_KEY,
    "0x": f"0x{HEX_KEY.upper()}",
    "long hex": bytes(_PAIR).hex(),
    "base58": str(_PAIR),
    "base64": base64.b64encode(_SEED).decode(),
    "long base64": base64.b64encode(bytes(_PAIR)).decode(),
    "bytes": json.dumps(list(bytes(_PAIR)), separators=(",", ":")),
    "spaced bytes": json.dumps(list(_SEED)),
    "12 words": _WORDS,
    "24 words": f"{_WORDS} {_WORDS}".title(),
    "numbered words": " ".join(f"{n}. {word}" for n, word in enumerate(_WORDS.split(), 1)),
    "French": _FRENCH,
    "French in NFKD": unicodedata.normalize("NFKD", _FRENCH),
    "French in capitals": _FRENCH.upper(),
    "Spanish in NFKD": unicodedata.normalize("NFKD", _SPANISH),
    "Japanese": _JAPANESE.replace(" ", "\u3000"),
    "Japanese in NFKD": unicodedata.normalize("NFKD", _JAPANESE),
    "Korean": _KOREAN,
    "Korean in NFKD": unicodedata.normalize("NFKD", _KOREAN),
    "Chinese": "的 一 是 在 不 了 有 和 人 这 中 大",
    "base64url": base64.urlsafe_b64encode(bytes(range(220, 252))).decode(),
    "bare base64url": base64.urlsafe_b64encode(_SEED).decode().rstrip("="),
    "long bare base64url": base64.urlsafe_b64encode(bytes(_PAIR)).decode().rstrip("="),
    "xprv": f"xprv9s21ZrQH143K{_BASE58[:95]}",
    "WIF": f"L{_BASE58[:51]}",
}


def pieces_of(secret, text):
    """The start of the secret, or of any of its words, if the text repeats it."""
    return [p for p in (secret[:6], *re.findall(r"\w{5,12}", secret)) if p in text]
