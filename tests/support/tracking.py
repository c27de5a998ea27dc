"""Ingest's tracker and its journal entries, with no I/O."""

from prism_core.pb.pipeline_pb2 import JournalEntry, Position, RawBlock
from prism_domain.journal import position_key
from prism_ingest.events import apply, note_published, note_stamps
from prism_ingest.saving import PositionSaver
from prism_ingest.tracker import Tracker
from prism_nodes.block import SourceBlock

KEY = position_key(0)


def block(height, parent=None, fork="", parent_fork="", flaw=None, **header):
    parent = height - 1 if parent is None else parent
    hashes = {"hash": f"{height}{fork}", "parent_hash": f"{parent}{parent_fork}"}
    return SourceBlock(RawBlock(height=height, parent=parent, **hashes, **header), [], flaw)


def tracker_of(*events):
    tracker = Tracker(Position())
    for event in events:
        assert apply(tracker, [event]) == ([event] if isinstance(event, SourceBlock) else [])
    return tracker


def owed(tracker):
    return [height for height in range(tracker.head + 1) if height in tracker.gaps]


class Saved:
    """A tracker, and the compacted journal that its steps write."""

    def __init__(self, position=None):
        self.journal = {KEY: JournalEntry(position=position)}
        self.restart()

    @property
    def position(self):
        return self.journal[KEY].position

    def restart(self):
        self._saver = PositionSaver(KEY, "position")
        self.tracker = self._saver.resume(self.position, self.journal)

    def step(self, *events, rules_version=0, crash_after=None):
        """The blocks to publish. `crash_after` counts the entries that reach the journal."""
        tracker = self.tracker
        fresh = apply(tracker, events)
        for each in fresh:
            each.header.rules_version = each.header.rules_version or rules_version
        note_stamps(tracker, fresh)
        self.withdrawn = [tracker.withdrawals[height] for height in tracker.unpublished]
        entries = self._saver.entries(tracker, [each.header.height for each in fresh])
        self.journal.update(entries[:crash_after])
        self.bytes = sum(len(key) + entry.ByteSize() for key, entry in entries)
        if crash_after is None:
            note_published(tracker, fresh)
        else:
            self.restart()
        return fresh
