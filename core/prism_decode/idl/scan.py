"""Finds in a transaction the calls and events of the programs that have an IDL."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from prism_decode.decoders.layout import Reading
from prism_decode.idl.dialect import EVENT_TAG
from prism_decode.idl.read import Idl
from prism_decode.idl.trace import Trace
from prism_decode.records import Undecodable
from prism_decode.solana.transaction import Instruction, Transaction, address, key_of


class Hit(NamedTuple):
    layout: int
    """Its place among the IDL's layouts."""
    reading: Reading
    accounts: Sequence[str | None]
    """All of a call's, whether the IDL names fewer or more. An absent optional one is None."""


class Scanned(NamedTuple):
    hits: list[Hit]
    """In execution order."""
    unknown: int
    """Calls and events whose discriminator the IDL lacks."""
    logs_cut: bool
    """Logged events may be missing."""


class _Item(NamedTuple):
    """A call, or with no instruction an event. With no data, it can match no layout."""

    order: tuple[int, int]
    data: bytes | None
    instruction: Instruction | None = None


class Scanner:
    def __init__(self, programs: Sequence[tuple[str, Idl]]) -> None:
        self._idls: dict[bytes, list[tuple[int, Idl]]] = {}
        for place, (program, idl) in enumerate(programs):
            self._idls.setdefault(key_of(program), []).append((place, idl))
        self._keys = frozenset(self._idls)

    def concerns(self, tx: Transaction) -> bool:
        return not self._keys.isdisjoint(tx.keys)

    def scan(self, tx: Transaction, payload: bytes, encoding: int) -> dict[int, Scanned]:
        """For a successful transaction, by place in `programs`. Raises Undecodable."""
        trace, found = Trace(tx, payload, encoding), {}
        for key in dict.fromkeys(key for key in trace.programs if key in self._keys):
            for place, idl in self._idls[key]:
                items, emitted = _called(trace, key, idl.carriers)
                if idl.events:
                    items = sorted(items + _logged(trace, key, emitted, idl.carriers))
                hits = [hit for item in items if (hit := _hit(item, idl, tx))]
                cut = bool(idl.events) and trace.logs.cut
                found[place] = Scanned(hits, len(items) - len(hits), cut)
        return found


def _called(
    trace: Trace, key: bytes, carriers: tuple[bytes, ...]
) -> tuple[list[_Item], list[tuple[int | None, bytes]]]:
    """The program's calls and self-invoked events, and each of those events with its emitter."""
    items: list[_Item] = []
    emitted: list[tuple[int | None, bytes]] = []
    emitters: dict[int, int | None] = {}
    for place in (place for place, program in enumerate(trace.programs) if program == key):
        call = trace.calls[place]
        if not (tagged := (data := call.data).startswith(EVENT_TAG)):
            items.append(_Item((place, -1), data, call))
            if not data.startswith(carriers):
                emitters[place] = place
                continue
        # A caller that is only a guess may be an earlier event, whose emitter is then this one's.
        caller = trace.caller(place)
        emitters[place] = emitter = None if caller is None else emitters.get(caller)
        if emitter is not None:  # anyone can send the bytes, but only the program from itself
            start = EVENT_TAG if tagged else max(filter(data.startswith, carriers))
            items.append(_Item((place, 0), event := data[len(start) :]))
            emitted.append((emitter, event))
        elif tagged:
            items.append(_Item((place, 0), None))
    return items, emitted


def _logged(
    trace: Trace, key: bytes, emitted: list[tuple[int | None, bytes]], carriers: tuple[bytes, ...]
) -> list[_Item]:
    """Each self-invoked event accounts for one equal line of the same call, and no more."""
    program, items = address(key), []
    twins: Counter[tuple[int | None, bytes | None]] = Counter(emitted)
    for number, line in enumerate(trace.logs.logged, 1):
        if line.program != program:
            continue
        if (
            carriers
            and line.emitter is not None
            and trace.calls[line.emitter].data.startswith(carriers)
        ):
            continue  # it repeats its data, whoever sent that
        if twins[line.emitter, data := line.data()]:
            twins[line.emitter, data] -= 1
        else:
            items.append(_Item((line.after, number), data))
    return items


def _hit(item: _Item, idl: Idl, tx: Transaction) -> Hit | None:
    selectors = idl.events if item.instruction is None else idl.calls
    if item.data is None or (found := selectors.read(item.data)) is None:
        return None
    indexes = () if item.instruction is None else item.instruction.accounts
    if (highest := max(indexes, default=0)) >= len(tx.keys):
        raise Undecodable(f"an instruction names account {highest} of {len(tx.keys)}")
    accounts = [address(tx.keys[index]) for index in indexes]
    if item.instruction is not None and (optional := idl.optional.get(found[0])):
        return Hit(*found, optional.aligned(accounts, address(tx.program(item.instruction))))
    return Hit(*found, accounts)
