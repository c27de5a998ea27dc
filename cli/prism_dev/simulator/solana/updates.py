"""The Yellowstone updates that one request gets for one slot, in the order they are sent."""

from collections.abc import Callable, Iterable, Mapping
from random import Random

from prism_core.pb import simulator_pb2 as pb
from prism_dev.simulator.block import SimBlock, SimTransaction
from prism_dev.simulator.solana.faults import Faults
from prism_dev.simulator.solana.geyser_filter import read_filter
from prism_dev.simulator.solana.node_state import NodeState, SlotUpdate


def updates_for(request: pb.Request, event: SlotUpdate, state: NodeState) -> list[bytes]:
    block = None
    if event.finalized == (request.commitment == pb.FINALIZED):
        block = state.block_of(event)
        if block is None:
            return []
    parent = block.parent_slot if block else state.chain.latest(event.slot - 1)
    closing = _statuses(request, event, parent)
    if block is None:
        return closing
    if request.blocks_meta:
        closing.insert(0, _label(request.blocks_meta) + block.geyser_meta())
    if state.faults.blocks_filter != "ignore":
        closing[:0] = _blocks(request, block, state.faults)
    transactions = _transactions(request, block, state.faults)
    on_time = len(transactions) * 2 // 3 if state.faults.late_transactions else len(transactions)
    return transactions[:on_time] + closing + transactions[on_time:]


def _label(names: Iterable[str]) -> bytes:
    """Serialised messages merge when joined, so this goes in front of any update."""
    return pb.Update(filters=names).SerializeToString()


def _statuses(request: pb.Request, event: SlotUpdate, parent: int) -> list[bytes]:
    updates = []
    for level in (pb.FINALIZED,) if event.finalized else (pb.PROCESSED, pb.CONFIRMED):
        names = [
            name
            for name, wanted in request.slots.items()
            if level == request.commitment or not wanted.filter_by_commitment
        ]
        if names:
            status = pb.SlotStatus(slot=event.slot, parent=parent, status=level)
            updates.append(pb.Update(filters=names, slot=status).SerializeToString())
    return updates


def _blocks(request: pb.Request, block: SimBlock, faults: Faults) -> list[bytes]:
    updates = []
    for name, wanted in request.blocks.items():
        if wanted.HasField("include_transactions") and not wanted.include_transactions:
            update = block.geyser_block_of([])
        elif block.slot in faults.short_slots:
            faults.short_slots.discard(block.slot)
            kept = enumerate(block.transactions[:-1])
            update = block.geyser_block_of(each.to_update(block.slot, i) for i, each in kept)
        else:
            update = block.geyser_block()
        updates.append(_label([name]) + update)
    return updates


def _transactions(request: pb.Request, block: SimBlock, faults: Faults) -> list[bytes]:
    updates = _select(request.transactions, block, faults, lambda t: t.to_update)
    if request.transactions and block.slot in faults.short_slots:
        faults.short_slots.discard(block.slot)
        del updates[-1:]
    if faults.status_filter != "ignore":
        updates += _select(request.transactions_status, block, faults, lambda t: t.to_status)
    Random(block.slot).shuffle(updates)  # a validator replays transactions in parallel
    return updates


def _select(
    filters: Mapping[str, pb.TransactionFilter],
    block: SimBlock,
    faults: Faults,
    encoder: Callable[[SimTransaction], Callable[[int, int], bytes]],
) -> list[bytes]:
    labels: dict[int, bytes] = {}
    for name, wanted in filters.items():
        label, rule = _label([name]), read_filter(wanted, faults.generation)
        lossy = rule.accounts or rule.cuckoo
        for index, each in enumerate(block.transactions):
            if rule.matches(each) and not (lossy and faults.is_unmatched(each)):
                labels[index] = labels.get(index, b"") + label
    return [label + encoder(block.transactions[i])(block.slot, i) for i, label in labels.items()]
