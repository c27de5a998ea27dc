"""The decoders that are in force, compiled when a block first needs them."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property

from prism_core.pb.pipeline_pb2 import DecoderChange
from prism_decode.abi import scan as abi
from prism_decode.abi.read import Abi
from prism_decode.decoders.interface import interface_of
from prism_decode.decoders.plan import Plan, Table, read_plan
from prism_decode.idl import scan as idl
from prism_decode.idl.read import Idl


class Edition:
    def __init__(self, change: DecoderChange) -> None:
        self.name, self.id, self.number = change.name, change.id, change.edition
        self._change = change

    @cached_property
    def plan(self) -> Plan:
        return read_plan(self._change.plan)

    @cached_property
    def interface(self) -> Idl | Abi:
        return interface_of(json.loads(self._change.source))

    @cached_property
    def tables(self) -> dict[int, Table]:
        """By layout."""
        return {table.layout: table for table in self.plan.live}

    @cached_property
    def telling(self) -> frozenset[int]:
        """The layouts whose match shows that the file fits: a program's events alone do not."""
        layouts = self.interface.layouts
        calls = frozenset(place for place, layout in enumerate(layouts) if layout.kind == "call")
        return calls or frozenset(range(len(layouts)))

    def runs_on(self, chain_id: int) -> bool:
        """One that cannot be read is left out, which shows in its own range and nowhere else."""
        try:
            return self.plan.runs_on(chain_id) and bool(self.interface)
        except ValueError:
            return False


class ChainDecoders:
    """Those of one chain. All are matched in one pass, so an idle one costs next to nothing."""

    def __init__(self, editions: Sequence[Edition]) -> None:
        self.editions = editions

    @cached_property
    def programs(self) -> idl.Scanner:
        own = [(e.plan.program, e.interface) for e in self.editions]
        return idl.Scanner([(program, it) for program, it in own if isinstance(it, Idl)])

    @cached_property
    def contracts(self) -> abi.Scanner:
        own = [(frozenset(e.plan.addresses), e.interface) for e in self.editions]
        return abi.Scanner([(addresses, it) for addresses, it in own if isinstance(it, Abi)])


class Decoders:
    def __init__(self, editions: Iterable[Edition] = ()) -> None:
        self._editions = {edition.id: edition for edition in editions}
        self._chains: dict[int, ChainDecoders | None] = {}

    def changed(self, change: DecoderChange) -> "Decoders":
        others = [edition for edition in self._editions.values() if edition.id != change.id]
        return Decoders([*others, Edition(change)] if change.source else others)

    def on(self, chain_id: int) -> ChainDecoders | None:
        if chain_id not in self._chains:
            own = [edition for edition in self._editions.values() if edition.runs_on(chain_id)]
            self._chains[chain_id] = ChainDecoders(own) if own else None
        return self._chains[chain_id]


NO_DECODERS = Decoders()
