"""Single blocks, taken from a node or a file: decoded here, or sent down the pipeline."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from prism_core import topics
from prism_core.family import family_of
from prism_core.raw import pack
from prism_decode.chunks import Origin
from prism_decode.records import Record
from prism_decode.refract import Refractor
from prism_decode.rules import Rules
from prism_domain.store.store import Store
from prism_nodes.block import SourceBlock, send_block
from prism_nodes.node import Node
from prism_runtime.kafka.clients import Publisher, require_topics
from prism_runtime.settings import Settings


async def not_final(node: Node, first: int, last: int) -> range:
    """The blocks of a range that a reorg can still replace, as far as the node tells."""
    final = await node.finalized() if family_of(node.chain_id).rewinds else None
    return range(0) if final is None else range(max(first, final + 1), last + 1)


def decode_block(rules: Rules, block: SourceBlock) -> list[Record]:
    refractor, nowhere = Refractor(lambda _: rules), Origin("", 0, 0)
    chunks = pack(block.header, block.transactions)
    return [record for c in chunks for record in refractor.feed(c.SerializeToString(), nowhere)]


def has_dead_letters(records: Iterable[Record]) -> bool:
    return any(topic is topics.DLQ for topic, _ in records)


def store_records(store: Store, records: Iterable[Record]) -> None:
    by_topic: dict[topics.Topic[Any], list[Any]] = defaultdict(list)
    for topic, record in records:
        by_topic[topic].append(record)
    store.write_together(by_topic)


def open_publisher(settings: Settings) -> Publisher:
    """A command should fail when Kafka is away, where a service would wait."""
    require_topics(settings)
    return Publisher(settings, waiting=lambda: require_topics(settings))


def publish_block(publisher: Publisher, block: SourceBlock) -> None:
    send_block(publisher, block)
    publisher.flush()
