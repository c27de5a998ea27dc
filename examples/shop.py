"""A shop that credits each sum exactly once, on every chain, from Prism's webhooks.

    prism watch add WALLET
    prism webhook add http://127.0.0.1:8000/    # with WEBHOOK_PRIVATE_HOSTS=127.0.0.1
    WEBHOOK_SECRET=whsec_… python examples/shop.py shop.db 8000

An invoice is a row of `invoices`. Its chain is `solana` or one such as `evm-8453`, and its asset is
`native`, a mint or a contract. On Solana its number is the payment's memo. An EVM payment has no
memo, so there each invoice has a wallet of its own. Write EVM addresses in lower case.

The webhook must take both default events. It needs `pip install standardwebhooks`.
"""

import os
import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any, NamedTuple

from standardwebhooks import Webhook, WebhookVerificationError

TABLES = """
CREATE TABLE IF NOT EXISTS invoices (
    number TEXT PRIMARY KEY, chain TEXT, wallet TEXT, asset TEXT, amount TEXT, paid_by TEXT UNIQUE);
CREATE TABLE IF NOT EXISTS receipts (
    id TEXT PRIMARY KEY, chain TEXT, wallet TEXT, asset TEXT, amount TEXT, proven INTEGER);
"""
UNPAID = """
SELECT number, amount FROM invoices WHERE (chain, wallet, asset) = (?, ?, ?) AND paid_by IS NULL
"""
MAX_BODY = 2**20


class Receipt(NamedTuple):
    id: str
    chain: str
    wallet: str
    asset: str
    amount: str | None
    proven: bool
    """If not, it pays no invoice: ask Prism's API about it again before you ship."""


def receipt_of(event: dict[str, Any]) -> Receipt | None:
    """None if the event brings no new money."""
    data = event["data"]
    if event["type"] == "credit.finalized":  # money that is no payment, such as an unexplained sum
        wallet, asset, amount = data["wallet"], data["asset"], data["change"]
    elif event["type"] != "payment.finalized":
        return None
    elif data["chain"] == "solana":
        wallet, amount = data["destination_owner"] or data["destination"], data["received"]
        asset = "native" if data["mint"] == "SOL" else data["mint"]
    else:
        wallet, asset, amount = data["receiver"], data["token"] or "native", data["received"]
    if data.get("replaces"):  # it explains a sum that has come as a credit
        return None
    if data.get("sender", data.get("counterparty")) == wallet:
        return None
    # An ERC-20 log is only what the token says, until the wallet's balance has shown it.
    proven = amount is not None and data.get("verified", True) and not data.get("spam")
    return Receipt(data["id"], data["chain"], wallet, asset, amount, proven)


def credit(books: sqlite3.Connection, event: dict[str, Any]) -> None:
    """One transaction notes the sum and pays the invoice, so a repeat or a crash is harmless."""
    if not (receipt := receipt_of(event)):
        return
    with books:
        note = "INSERT OR IGNORE INTO receipts VALUES (?, ?, ?, ?, ?, ?)"
        if not (books.execute(note, receipt).rowcount and receipt.proven):
            return
        # Anyone can send any token with any memo. What pays no invoice stays in `receipts`.
        memos = [memo["memo"] for memo in event["data"].get("memos", [])]
        place = receipt.chain, receipt.wallet, receipt.asset
        for number, amount in books.execute(UNPAID, place).fetchall():
            named = receipt.chain != "solana" or number in memos
            if named and int(receipt.amount or 0) >= int(amount):
                pay = "UPDATE invoices SET paid_by = ? WHERE number = ?"
                books.execute(pay, (receipt.id, number))
                return


def serve(books: sqlite3.Connection, secret: str, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_POST(self) -> None:
            body = self.rfile.read(min(int(self.headers.get("content-length", 0)), MAX_BODY))
            try:
                event = Webhook(secret).verify(body, dict(self.headers))
            except WebhookVerificationError:
                return self.send_error(401)
            credit(books, event)
            self.send_response(204)  # only once it is committed: until then Prism tries again
            return self.end_headers()

    HTTPServer.request_queue_size = 64  # Prism opens up to 32 connections
    HTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    if len(sys.argv) != 3 or "WEBHOOK_SECRET" not in os.environ:
        sys.exit(__doc__)
    database = sqlite3.connect(sys.argv[1])
    database.executescript(TABLES)
    serve(database, os.environ["WEBHOOK_SECRET"], int(sys.argv[2]))
