"""Two stores on one chain: one reads every block, and one follows only the wallets."""

from contextlib import ExitStack, contextmanager

from tests.support.serving import serve
from tests.support.stack import Stack
from tests.support.waiting import wait_until_equal

ADMIN = "admin-key-0123456789"
WORKERS = ("refractor", "writer", "history", "reconciler", "notifier")

# When an unexplained change is noticed depends on when a balance is asked for, so those are summed.
_MONEY = {
    "entries": """
SELECT chain_id, height, tx_index, ordinal, id, wallet, asset, account, kind, change, transaction,
    counterparty, payment, memos::text, "references"::text, block_hash, block_time, finalized
FROM entries
WHERE kind <> 'unexplained' AND height <= (%(through)s::jsonb->>chain_id::text)::int8""",
    "unexplained": """
SELECT chain_id, wallet, asset, sum(change) FROM entries WHERE kind = 'unexplained'
GROUP BY 1, 2, 3 HAVING sum(change) <> 0""",
    "events": """
SELECT chain_id, height, id, wallet, asset, body::jsonb->'data'->>'received' AS received FROM events
WHERE type = 'payment.finalized' AND in_feed
    AND height <= (%(through)s::jsonb->>chain_id::text)::int8""",
    "invoices": """
SELECT body::jsonb->'data'->>'order' AS name, type FROM events
WHERE type IN ('invoice.paid', 'invoice.expired')""",
}


def money(stack, through, decoded=()):
    """All that must not depend on FOLLOW, up to each chain's height in `through`."""
    queries = _MONEY | {
        table: f"""SELECT to_jsonb(t)::text FROM {table} t WHERE coalesce(
            (to_jsonb(t)->>'slot')::int8 <= (%(through)s::jsonb->>'0')::int8,
            (to_jsonb(t)->>'block_number')::int8
                <= (%(through)s::jsonb->>(to_jsonb(t)->>'chain_id'))::int8)"""
        for table in decoded
    }
    heights = "'{" + ", ".join(f'"{chain}": {height}' for chain, height in through.items()) + "}'"
    return {
        name: {tuple(row.values()) for row in stack.query(query.replace("%(through)s", heights))}
        for name, query in queries.items()
    }


class Twins:
    def __init__(self, chain, wallets):
        self.chain, self.wallets = self.both = chain, wallets

    def run(self, *command):
        started = [stack.start(*command) for stack in self.both]
        for process in started:
            assert process.wait_exit() == 0, process.output

    def start(self, *services):
        started = [stack.launch(name) for stack in self.both for name in services]
        for process in started:
            process.wait_ready()

    def invoice(self, order, seconds, **way):
        """Returns each store's way to pay it."""
        terms = {"order": order, "expires_in": f"{seconds}s", "accept": [way]}
        replies = [stack.api.post("/api/invoices", json=terms) for stack in self.both]
        assert all(reply.status_code == 200 for reply in replies), [r.text for r in replies]
        return [reply.json()["accept"][0] for reply in replies]

    def wait_same(self, through, decoded=(), timeout=180):
        """Returns what both have."""

        def differences():
            whole, followed = (money(stack, through, decoded) for stack in self.both)
            return {
                name: {"lacks": whole[name] - rows, "adds": rows - whole[name]}
                for name, rows in followed.items()
                if rows != whole[name]
            }

        wait_until_equal(differences, {}, timeout)
        return money(self.wallets, through, decoded)


class Twin(Stack):
    def launch(self, service, **env):
        self.running[service] = self.start(service, **env)
        return self.running[service]

    def serve(self):
        """Until `serving` is closed."""
        self.api = self.serving.enter_context(serve(self))
        self.api.headers["X-API-Key"] = ADMIN


@contextmanager
def twins(servers, folder, **env):
    with ExitStack() as held:
        stacks = []
        for follow in ("chain", "wallets"):
            (own := folder / follow).mkdir()
            given = {"FOLLOW": follow, "INDEX_SCOPE": "watched", "ADMIN_KEYS": ADMIN} | env
            stacks.append(stack := held.enter_context(Twin(servers, own, **given)))
            stack.running, stack.serving = {}, held.enter_context(ExitStack())
            stack.serve()
        yield Twins(*stacks)
