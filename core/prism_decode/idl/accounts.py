"""An instruction's accounts: as an IDL lists them, and which of a call's each one is."""

from collections.abc import Iterator
from typing import NamedTuple

from prism_decode.decoders.layout import MAX_NESTING, BadInterface
from prism_decode.idl.checks import Budget, Json, listed, name_of


def spell_accounts(owner: Json, budget: Budget, place: str, depth: int = 0) -> list[Json]:
    if depth > MAX_NESTING:
        raise BadInterface(f"{place}: accounts are nested more than {MAX_NESTING} deep")
    entries = listed(owner, "accounts", place)
    budget.spend(len(entries), place)
    found: list[Json] = []
    for number, entry in enumerate(entries, 1):
        found.append({"name": name_of(entry, f"{place}, account {number}")})
        if entry.get("accounts") is not None:
            found[-1]["accounts"] = spell_accounts(entry, budget, place, depth + 1)
        elif entry.get("optional") is True or entry.get("isOptional") is True:
            found[-1]["optional"] = True
    return found


def flattened(accounts: list[Json], prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Each one's name, and whether it is optional."""
    for account in accounts:
        if "accounts" in account:
            # Each member repeats it, and no column's name is made from more than this.
            yield from flattened(account["accounts"], f"{prefix}{account['name']}_"[:400])
        else:
            yield prefix + account["name"], "optional" in account


class OptionalAccounts(NamedTuple):
    places: tuple[int, ...]
    listed: int
    """How many accounts the instruction has, these among them."""
    omitted: bool
    """A call leaves an absent one out, instead of putting the program in its place."""

    def aligned(self, given: list[str], program: str) -> list[str | None]:
        """In the IDL's order, with None for an absent one, and then those that have no name."""
        if not self.omitted:
            return [None if a == program and n in self.places else a for n, a in enumerate(given)]
        first, missing = self.places[0], self.listed - len(given)
        if missing <= 0 or len(given) <= first or first + len(self.places) == self.listed:
            return [*given]
        if missing == len(self.places):
            rest = iter(given)
            return [None if n in self.places else next(rest) for n in range(self.listed)]
        # Nothing tells which are absent, so none from the first in doubt gets a name.
        return [*given[:first], *[None] * (self.listed - first), *given[first:]]
