"""Secrets and signatures, as Standard Webhooks defines them."""

import hmac
import secrets
from base64 import b64decode, b64encode
from collections.abc import Iterable

_PREFIX = "whsec_"


def new_secret() -> str:
    return _PREFIX + b64encode(secrets.token_bytes(32)).decode()


def signed_headers(keys: Iterable[str], event_id: str, now: int, body: bytes) -> dict[str, str]:
    content = f"{event_id}.{now}.".encode() + body
    digests = (hmac.digest(b64decode(key.removeprefix(_PREFIX)), content, "sha256") for key in keys)
    return {
        "webhook-id": event_id,
        "webhook-timestamp": str(now),
        "webhook-signature": " ".join(f"v1,{b64encode(digest).decode()}" for digest in digests),
    }
