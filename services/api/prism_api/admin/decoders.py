"""The decoders' routes."""

import json
import logging
import time
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from confluent_kafka import KafkaException
from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, Field

from prism_api.admin.control import WRITE_SECONDS, Uncertain, require_kafka
from prism_api.admin.pending_changes import Unchanged
from prism_api.admin.primary import Primary, Writing
from prism_api.admin.watch_models import ChainId
from prism_api.database import Database, Db, Row
from prism_api.decoded import Name, find_decoder
from prism_api.http.bodies import JsonRoute
from prism_api.http.errors import BadInput, documented
from prism_api.http.openapi import WRITE_ERRORS
from prism_api.http.parameters import ListReply
from prism_core.chain import MAX_HEIGHT
from prism_core.errors import PrismError
from prism_decode.decoders.layout import BadInterface
from prism_domain.decoders import changing
from prism_domain.decoders.catalogue import EVERY_DECODER, Decoder, NoDecoder
from prism_domain.decoders.coverage import RANGES
from prism_domain.decoders.listing import TOTALS, AddedEntry, DecoderEntry, added_entry, entry_of
from prism_domain.decoders.request import MAX_ADDRESSES, Request
from prism_domain.watchlist.control_topic import control_end
from prism_runtime.body import Body
from prism_runtime.kafka.clients import DeliveryError, Publisher
from prism_runtime.logs import describe, inert
from prism_runtime.postgres.connection import Connection

T = TypeVar("T")

router = APIRouter(tags=["Users' tables"], route_class=JsonRoute)

_Word = Annotated[str, Field(max_length=200)]
_UNKNOWN = documented(404, "There is no such decoder")

log = logging.getLogger(__name__)


class NewDecoder(Body):
    name: _Word = Field(description="Of its schema. One that exists gets a new edition")
    file: str | dict[str, Any] | list[Any] = Field(description="An IDL or ABI, as text or JSON")
    program: _Word | None = Field(None, description="If the IDL names none, or another")
    chain_id: ChainId | None = Field(None, description="By default, every EVM chain")
    addresses: list[_Word] = Field(
        [], max_length=MAX_ADDRESSES, fail_fast=True, description="By default, any"
    )
    factory: _Word | None = Field(
        None, description="DECODER.TABLE.COLUMN, whose rows name the contracts to match"
    )
    only: list[_Word] = Field(
        [], max_length=1000, fail_fast=True, description="Instructions and events"
    )
    indexes: list[_Word] = Field(
        [], max_length=1000, fail_fast=True, description="Columns, or `table.column`"
    )
    history_from: int | None = Field(None, alias="from", ge=0, le=MAX_HEIGHT)
    dry_run: bool = Field(False, description="Only tell what it would do")


class Decoders(ListReply):
    data: list[DecoderEntry]


class RemovedDecoder(BaseModel):
    name: str
    dropped: bool


@router.get("/api/decoders", response_model=Decoders)
async def list_decoders(db: Db) -> Row:
    """Each with its tables, their rows and their complete ranges."""
    return {"data": await _entries(db, [Decoder(**row) for row in await db.rows(EVERY_DECODER)])}


@router.get("/api/decoders/{name}", response_model=DecoderEntry, responses=_UNKNOWN)
async def get_decoder(db: Db, name: Name) -> DecoderEntry:
    """One of them."""
    try:
        return (await _entries(db, [await find_decoder(db, name)]))[0]
    except NoDecoder as error:
        raise HTTPException(404, str(error)) from None


@router.post("/api/decoders", response_model=AddedEntry, responses=WRITE_ERRORS)
async def add_decoder(primary: Writing, body: NewDecoder) -> AddedEntry:
    """Make its tables. Blocks received after the reply are decoded with it."""
    text = body.file if isinstance(body.file, str) else json.dumps(body.file)
    given = body.model_dump(exclude={"file", "dry_run"})
    request = Request(file=text.encode(errors="replace"), **given)

    def add(connection: Connection, publisher: Publisher) -> changing.Added:
        try:
            chosen = None if body.dry_run else publisher
            return changing.add(connection, primary.settings, chosen, request)
        except BadInterface as error:
            raise BadInput("file", inert(str(error))) from None

    added = await _change(primary, add)
    if not body.dry_run:
        log.info("the decoder %s is at edition %d", added.name, added.edition)
    return added_entry(added)


@router.delete(
    "/api/decoders/{name}", response_model=RemovedDecoder, responses=WRITE_ERRORS | _UNKNOWN
)
async def remove_decoder(
    primary: Writing,
    name: Name,
    drop: Annotated[bool, Query(description="Drop its tables too")] = False,
) -> Row:
    """Stop it. Its tables stay, unless they are dropped."""
    removed = await _change(
        primary, lambda c, p: changing.remove(c, primary.settings, p, name, drop)
    )
    log.info("removed the decoder %s", removed)
    return {"name": removed, "dropped": drop}


async def _entries(db: Database, decoders: list[Decoder]) -> list[DecoderEntry]:
    ids = [decoder.id for decoder in decoders]
    ranges, totals = await db.rows(RANGES, ids=ids), await db.rows(TOTALS, ids=ids)
    return [entry_of(decoder, ranges, totals) for decoder in decoders]


async def _change(primary: Primary, work: Callable[[Connection, Publisher], T]) -> T:
    settings, waits = primary.settings, list[float]()
    require_kafka(settings)

    def give_up_in_time() -> None:
        waits.append(time.monotonic())
        if waits[-1] > waits[0] + WRITE_SECONDS:
            raise Uncertain(f"Kafka did not confirm within {WRITE_SECONDS:g} s")

    def run(connection: Connection) -> T:
        try:
            control_end(settings)  # the API's Kafka user may see no other topic
        except KafkaException as error:
            raise Unchanged(f"Kafka does not give the control topic: {describe(error)}") from None
        publisher = Publisher(settings, give_up_in_time)
        try:
            return work(connection, publisher)
        except (KafkaException, DeliveryError) as error:
            raise Uncertain(describe(error)) from None
        except PrismError as error:
            status = 404 if isinstance(error, NoDecoder) else 400
            raise HTTPException(status, inert(str(error))) from None
        finally:
            publisher.abandon()

    return await primary.run(run)
