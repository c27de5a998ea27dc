"""The part of `prism rebuild` that is for users' tables."""

import random
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress

from prism_core import topics
from prism_core.chain import MAX_HEIGHT
from prism_core.errors import PrismError
from prism_core.pb.decoded_pb2 import DecodedBlock
from prism_decode.chunks import read_payloads
from prism_decode.decoders.alone import decode_alone, holds_all_for
from prism_decode.decoders.running import ChainDecoders
from prism_decode.records import Undecodable
from prism_domain.decoders.catalogue import Decoder, edition_of, every_decoder
from prism_domain.decoders.proving import settle, tidy
from prism_domain.decoders.store import write_decoded
from prism_domain.store.blocks import open_publisher
from prism_domain.store.partitions import range_size
from prism_domain.store.store import Store
from prism_domain.watchlist.rule_rows import copy_rules
from prism_history.raw_index import RawIndex
from prism_ops.migrate import upgrade_tables
from prism_runtime.kafka.clients import scan
from prism_runtime.postgres.connection import column, connect
from prism_runtime.progress import progress
from prism_runtime.settings import Settings
from prism_writer.records import UNSTORABLE, decode

_BLOCKS_AT_ONCE = 32

_STORED = "SELECT height, hash FROM manifests WHERE chain_id = %s ORDER BY height DESC"


def decoder_names(settings: Settings, names: Collection[str]) -> dict[str, str]:
    """The decoder that each name means, by its own or by one of its tables'."""
    upgrade_tables(settings.database)
    with connect(settings) as connection:
        copy_rules(connection, settings)
        return {
            name: decoder.name
            for decoder in every_decoder(connection)
            for name in (decoder.name, *(f"{decoder.name}.{t.name}" for t in decoder.plan.tables))
            if name in names
        }


def rebuild_decoders(
    settings: Settings, names: Collection[str] | None, from_raw: bool
) -> Counter[str]:
    """By default all. Each block on the topics is replaced whole. Returns the rows written."""
    with connect(settings, own_session=True) as connection:
        copy_rules(connection, settings)
        every = every_decoder(connection)
        chosen = [decoder for decoder in every if names is None or decoder.name in names]
        store = Store(connection, range_size(settings))
        written = Counter(dict.fromkeys((decoder.name for decoder in chosen), 0))
        if chosen:
            tidy(connection)
            settle(connection)  # so that deletions are on record before their rows come back
            for parts in _replayed(settings, chosen):
                with suppress(*UNSTORABLE):  # the live writer makes it a dead letter
                    written.update(write_decoded(store, parts))
            for parts in _from_raw(settings, store, chosen) if from_raw else ():
                written.update(write_decoded(store, parts))
            settle(connection)
        if troubled := [d for d in every_decoder(connection) if d.problem and d.name in written]:
            raise PrismError(f"decoder {troubled[0].name}: {troubled[0].problem}")
    return written


def _replayed(settings: Settings, chosen: list[Decoder]) -> Iterator[list[DecodedBlock]]:
    ids = {decoder.id for decoder in chosen}
    for topic in (topics.DECODED, topics.EVM_DECODED):
        for messages in scan(settings, topic.name(settings.topic_prefix)):
            parts: list[DecodedBlock] = []
            for message in messages:
                with suppress(*UNSTORABLE):
                    parts += decode(topic, [message])
            for part in parts:
                part.repair = True
                part.copy_id ^= 1  # or the live writer could take its parts for its own
                for run in (run for run in part.decoders if run.id not in ids):
                    run.id = 0
            for start in range(0, len(parts), _BLOCKS_AT_ONCE):
                yield parts[start : start + _BLOCKS_AT_ONCE]


def _from_raw(
    settings: Settings, store: Store, chosen: list[Decoder]
) -> Iterator[list[DecodedBlock]]:
    """Under today's editions, and onto the topic too."""
    connection, publisher = store.connection, open_publisher(settings)
    for chain_id in column(connection, "SELECT chain_id FROM chains"):
        own = [decoder for decoder in chosen if decoder.active and decoder.plan.runs_on(chain_id)]
        if not own:
            continue
        decoders = ChainDecoders([edition_of(connection, d, d.edition) for d in own])
        version, index = (
            max(d.version or 0 for d in own),
            RawIndex(settings, chain_id, by_address=True),
        )
        while not index.exhausted:
            for _ in index.read_more(range(MAX_HEIGHT + 1)):
                pass
        copies = list(
            filter(None, (index.take(*link) for link in connection.execute(_STORED, [chain_id])))
        )
        with progress("Decoding for users' tables", len(copies)) as show:
            for done, (_, chunks) in enumerate(index.read(copies), 1):
                with suppress(Undecodable):
                    if not holds_all_for(block := chunks[0].block, version):
                        continue
                    transactions = [each for chunk in chunks for each in read_payloads(chunk)]
                    block.revision = store.revisions(chain_id, [block.height]).get(block.height, 0)
                    parts = decode_alone(
                        block, transactions, decoders, version, random.getrandbits(64)
                    )
                    for part in parts:
                        part.repair = True
                    publisher.deliver([(topics.decoded_topic(chain_id), part) for part in parts])
                    yield parts
                show(done)
