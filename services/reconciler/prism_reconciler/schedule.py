"""Whose balances to ask for next: invoices', new and just-moved wallets', then all in turn."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from psycopg.rows import class_row
from psycopg.sql import SQL

from prism_core.chain import NATIVE, chain_name
from prism_core.family import EVM_FAMILY, family_of
from prism_domain.ledger.entry import TOKEN_ACCOUNTS, Holding
from prism_domain.ledger.solana import associated_accounts
from prism_domain.watchlist.watched import LISTED_SQL
from prism_reconciler.invoiced import Invoiced
from prism_runtime import metrics
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column, scalar

Queue = dict[Holding, bool]
"""In order. True for one that the node has never given a final balance for."""

# How often each may begin, in calls' worth of time. So a few wallets use a part of the budget.
_LOOK, TURN, LISTING_TURN = 2, 10, 120
BY_ADDRESS_TURN = 60  # where these calls are a large part of all
LISTING_PAUSE, QUIET_LISTING_TURN = 12, 1200  # by address, a short list is gone through slowly
_NEW_AT_ONCE, _IDLE_AT_ONCE = 1000, 1000
_BESIDE_A_MOVE, _SPAM_IN_A_CALL = 20, 200
_COMMON_TOKENS = 4

_LISTED = SQL(
    """watched_addresses WHERE removed IS NULL AND starts_with(address, '0x') = %(evm)s"""
)
# Each of the two chain ids is a stretch of the list's index.
_NEW = sql(
    """
SELECT address, added FROM unnest(ARRAY[0, %(chain)s]) chain, LATERAL (
    SELECT * FROM {listed} AND chain_id = chain AND added > %(after)s
    ORDER BY added DESC, address DESC LIMIT %(most)s) own
ORDER BY added DESC LIMIT %(most)s""",
    listed=_LISTED,
)
_NEXT = sql(
    """
SELECT added, address FROM unnest(ARRAY[0, %(chain)s]) chain, LATERAL (
    SELECT * FROM {listed} AND chain_id = chain AND (added, address) > (%(added)s, %(address)s)
    ORDER BY added, address LIMIT %(most)s) own
GROUP BY 1, 2 ORDER BY 1, 2 LIMIT %(most)s""",
    listed=_LISTED,
)
_ANYWHERE = """
SELECT added, address FROM watched_addresses
WHERE id >= (SELECT (max(id) * random())::int8 FROM watched_addresses) ORDER BY id LIMIT 1
"""
_MOVED = """
SELECT wallet, asset, account, moved, spam, checked < 0 AS fresh,
    (SELECT min(height) FROM entries WHERE holding = h.id AND height > checked) <= %(final)s AS late
FROM holdings h WHERE chain_id = %(chain)s AND moved > checked
    AND (SELECT true FROM watched_addresses
        WHERE address = wallet AND removed IS NULL AND chain_id IN (0, h.chain_id) LIMIT 1)
    AND (SELECT true FROM observations
        WHERE holding = h.id AND height >= moved AND NOT settled LIMIT 1) IS NULL
ORDER BY checked LIMIT 20000
"""
# A token that used to answer is asked on, since its failure may pass.
_HELD = """
SELECT h.wallet, asset, account,
    spam AND (seen_balance IS NOT NULL OR seen_height IS NULL OR fresh), fresh
FROM unnest(%(wallets)s::text[]) asked, LATERAL (
    SELECT * FROM holdings WHERE wallet = asked AND chain_id = %(chain)s AND asset <> %(listing)s
    ORDER BY asset <> 'native', spam, moved DESC LIMIT %(most)s) h,
    LATERAL (SELECT NOT EXISTS (SELECT FROM observations WHERE holding = h.id)) never (fresh)
"""
_COMMON = """
SELECT asset FROM holdings h
WHERE chain_id = %s AND moved >= 0 AND asset <> 'native' AND NOT spam AND checked >= moved
    AND NOT EXISTS (SELECT FROM entries WHERE holding = h.id AND kind = 'unexplained')
GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT %s
"""


class _Moved(NamedTuple):
    wallet: str
    asset: str
    account: str
    moved: int
    spam: bool
    fresh: bool
    late: bool | None


class _Turn:
    """Goes round the list. It starts anywhere, so that restarts leave no wallet out."""

    def __init__(self, chain_id: int) -> None:
        self._asked = {"chain": chain_id, "evm": family_of(chain_id) is EVM_FAMILY}
        self._final, self._began = -1, 0.0
        self._place: tuple[int, str] | None = None
        self._started = False
        self.took: float | None = None

    def next(self, connection: Connection, final: int, most: int, seconds: float) -> list[str]:
        """`seconds` pass between the beginnings of two turns."""
        now = time.monotonic()
        if not self._started:
            self._started, self._place = True, connection.execute(_ANYWHERE).fetchone()
        if not self._place:
            if final <= self._final or (self._began and now < self._began + seconds):
                return []
            self._place, self._final, self._began = (-1, ""), final, now
        place = dict(zip(("added", "address"), self._place, strict=True))
        found = connection.execute(_NEXT, self._asked | place | {"most": most}).fetchall()
        self._place = found[-1] if found else None
        if not found and self._began:
            self.took = now - self._began
        return [wallet for _, wallet in found]


class Schedule:
    def __init__(self, chain_id: int, per_second: float, named_tokens: Iterable[str]) -> None:
        self._chain_id, self._evm = chain_id, family_of(chain_id) is EVM_FAMILY
        self.urgent: Queue = {}
        self.overdue: Queue = {}
        """Missed while their entries became final. At the tip they would await finality again."""
        self.invoiced: Queue = {}
        self.node_lists_tokens = True
        self._idle: Queue = {}
        self._spam: Queue = {}
        self._unlisted: list[str] = []
        self._has_looked = False
        self._turn = _Turn(chain_id)
        self._invoices = Invoiced(chain_id, TURN / per_second)
        self._listing_turn = _Turn(chain_id)
        self._call_seconds, self._list_at = 1 / per_second, 0.0
        self._look_seconds = _LOOK / per_second
        self._added, self._look_at, self._count_at = 0, 0.0, 0.0
        self._named = self._tokens = sorted(named_tokens) if self._evm else []

    def look(
        self, connection: Connection, final: int, is_asked: Callable[[Holding, int], bool]
    ) -> None:
        """`is_asked` tells whether a balance from that height or later awaits finality."""
        if time.monotonic() < self._look_at:
            return
        self._look_at = time.monotonic() + self._look_seconds
        self._count_tokens(connection)
        cursor = connection.cursor(row_factory=class_row(_Moved))
        moved = cursor.execute(_MOVED, {"chain": self._chain_id, "final": final}).fetchall()
        metrics.UNCHECKED.labels(chain_name(self._chain_id)).set(len(moved))
        due: Queue = {}
        self._spam, riding = {}, {}
        for each in moved:
            holding = Holding(each.wallet, each.asset, each.account)
            missed = holding in self.urgent or not self._has_looked
            if self._evm and missed and each.late and not is_asked(holding, 0):
                self.overdue[holding] = False
            if holding in self.urgent or is_asked(holding, each.moved):
                continue
            if not each.spam:
                due[holding] = each.fresh
            elif len(self._spam) < _SPAM_IN_A_CALL:
                self._spam[holding] = each.fresh
                riding[holding] = each.moved
        # With the wallet's other assets, so that its books are reconciled to one height.
        wallets = dict.fromkeys(holding.wallet for holding in due)
        self.urgent |= self._holdings(connection, wallets, _BESIDE_A_MOVE) | due
        if due:  # their block's events may wait for the spam in it
            self.urgent |= self._spam
        self._spam = {h: fresh for h, fresh in self._spam.items() if riding[h] <= final and not due}
        self._find_new(connection)
        self._find_invoiced(connection, final, is_asked)

    def _find_invoiced(
        self, connection: Connection, final: int, is_asked: Callable[[Holding, int], bool]
    ) -> None:
        wanted = dict.fromkeys(self._invoices.wanted(connection, final))
        holdings = [Holding(wallet, asset, wallet) for wallet, asset in wanted]
        if not self._evm:  # a payment may have opened another token account
            tokens = [w for w, asset in wanted if asset != NATIVE and w not in self._unlisted]
            self._unlisted = [*dict.fromkeys(tokens), *self._unlisted]
            held = self._holdings(connection, [wallet for wallet, _ in wanted], None)
            holdings = [each for each in held if (each.wallet, each.asset) in wanted]
            for wallet, asset in wanted:
                if asset != NATIVE and not self.node_lists_tokens:
                    holdings += (
                        Holding(wallet, asset, a) for a in associated_accounts(wallet, asset)
                    )
        self.invoiced |= {each: False for each in holdings if not is_asked(each, final)}

    def _find_new(self, connection: Connection) -> None:
        """The newest go first. The rest of a long list is left to the idle turn."""
        asked = {"chain": self._chain_id, "evm": self._evm, "most": _NEW_AT_ONCE}
        if found := connection.execute(_NEW, asked | {"after": self._added}).fetchall():
            self._added = found[0][1]
            held = self._holdings(connection, dict.fromkeys(wallet for wallet, _ in found), None)
            if self._has_looked:  # one that is added again has balances, and they are out of date
                held = dict.fromkeys(held, True)
            new = dict.fromkeys(each.wallet for each, fresh in held.items() if fresh)
            self.urgent = {h: fresh for h, fresh in held.items() if h.wallet in new} | self.urgent
            self._unlisted = [] if self._evm else [*new, *self._unlisted][:_NEW_AT_ONCE]
        self._has_looked = True

    def hurry(self, connection: Connection, wallet: str, found: Iterable[Holding]) -> None:
        """For a wallet of which a listing has found new token accounts."""
        held = self._holdings(connection, [wallet], None)
        if new := [h for h in found if h not in held and h.asset != TOKEN_ACCOUNTS]:
            self.urgent |= held | dict.fromkeys(new, True)

    def idle(self, connection: Connection, final: int, by_address: bool) -> Queue:
        """Spam that has moved rides along, and so takes no call of its own."""
        if not self._idle:
            seconds = (BY_ADDRESS_TURN if by_address else TURN) * self._call_seconds
            wallets = self._turn.next(connection, final, _IDLE_AT_ONCE, seconds)
            self._idle = self._holdings(connection, wallets, None)
            if self._turn.took is not None:
                metrics.IDLE_TURN_SECONDS.labels(chain_name(self._chain_id)).set(self._turn.took)
        if self._idle and self._spam:
            self._idle, self._spam = self._spam | self._idle, {}
        return self._idle

    def to_list(self, connection: Connection, final: int, by_address: bool) -> str | None:
        """The next Solana wallet whose token accounts to look for."""
        if self._unlisted:
            return self._unlisted.pop(0)
        if time.monotonic() < self._list_at:
            return None
        found = self._listing_turn.next(connection, final, 1, LISTING_TURN * self._call_seconds)
        if found and by_address:
            pause = min(LISTING_PAUSE, QUIET_LISTING_TURN / (scalar(connection, LISTED_SQL) or 1))
            self._list_at = time.monotonic() + pause * self._call_seconds
        return next(iter(found), None)

    def list_again(self, wallet: str) -> None:
        """For one that no provider was there for. Its next turn may be days away."""
        self._unlisted.append(wallet)

    def _holdings(self, connection: Connection, wallets: Iterable[str], most: int | None) -> Queue:
        """The coin, the common tokens, and what else each is known to hold, less spam."""
        by_wallet = {
            wallet: {Holding(wallet, asset, wallet): True for asset in (NATIVE, *self._tokens)}
            for wallet in wallets
        }
        asked = {"chain": self._chain_id, "wallets": list(by_wallet), "listing": TOKEN_ACCOUNTS}
        for *names, spam, fresh in (
            connection.execute(_HELD, asked | {"most": most}) if by_wallet else ()
        ):
            own, holding = by_wallet[names[0]], Holding(*names)
            own[holding] = fresh
            if spam and holding.asset not in self._named:
                del own[holding]
        return {holding: fresh for own in by_wallet.values() for holding, fresh in own.items()}

    def _count_tokens(self, connection: Connection) -> None:
        """No EVM node lists a wallet's tokens, so each is asked for those that most others hold."""
        if self._evm and (began := time.monotonic()) >= self._count_at:
            common = column(connection, _COMMON, [self._chain_id, _COMMON_TOKENS])
            self._tokens = sorted({*self._named, *common})
            self._count_at = began + max(self._look_seconds, 1000 * (time.monotonic() - began))
