"""What a rebuild could not bring back, since the topics no longer hold it."""

import time
from contextlib import closing

from prism_core import topics
from prism_core.pb.pipeline_pb2 import JournalEntry, Loss
from prism_domain.coverage.spans import Span, inside
from prism_domain.coverage.watermark import advance
from prism_domain.store.journal_rows import write_journal
from prism_domain.store.partitions import range_size
from prism_domain.store.store import Store
from prism_runtime.clock import now_us
from prism_runtime.kafka.clients import held_offsets, reader
from prism_runtime.kafka.lag import lag
from prism_runtime.postgres.connection import connect
from prism_runtime.settings import Settings
from prism_writer.recovery.lacks import lacking, still_lacking

_LIVE_SECONDS = 5  # for the blocks that were on their way meanwhile


def find_gone(settings: Settings) -> dict[int, list[Span]]:
    """By chain. It also notes the loss, so that the status gives it as those gaps' reason."""
    if not (losses := _removed(settings)):
        return {}
    with connect(settings) as connection:
        indexed: dict[int, int] = dict(connection.execute("SELECT chain_id, indexed FROM chains"))
        suspects = {chain_id: lacking(connection, chain_id) for chain_id in indexed}
        for chain_id, top in indexed.items():
            if top is not None and lag(settings, topics.raw_topic(chain_id)):
                suspects[chain_id] = inside(suspects[chain_id], Span(0, top))  # the rest is raw yet
        if any(suspects.values()):
            time.sleep(_LIVE_SECONDS)
        gone = {c: left for c in suspects if (left := still_lacking(connection, c, suspects[c]))}
        if gone:
            store = Store(connection, range_size(settings))
            write_journal(store, [JournalEntry(loss=loss) for loss in losses])
            advance(store.connection, every_chain=True)
    return gone


def _removed(settings: Settings) -> list[Loss]:
    names = [topic.name(settings.topic_prefix) for topic in topics.TOPICS if topic.family]
    with closing(reader(settings)) as consumer:
        return [
            Loss(
                topic=name, partition=partition, last_offset=held.start - 1, created_at_us=now_us()
            )
            for name in names
            for partition, held in held_offsets(consumer, name).items()
            if held.start
        ]
