"""An event's two encodings are those that the standard libraries would give."""

import json
from datetime import UTC, datetime

import pytest

from prism_core.pb.events_pb2 import Event
from prism_domain.events.record import event_record
from prism_domain.events.webhooks.requests import event_body

TEXTS = ["", "plain", '"\\/\n\t\x01', "\x7f", "é\u2028😀", *("x" * n for n in (120, 128, 20_000))]
OTHERS = [None, True, False, 0, 1, -7, 2**40, 1.5, [], {}, [[1, "a"], {"": {"b": None}}]]


@pytest.mark.parametrize("value", [*TEXTS, *OTHERS], ids=lambda value: repr(value)[:20])
def test_the_body_and_the_record_hold_any_value(value):
    data = {"value": value, "memos": [{"memo": value}], "merchants": {str(value): None}}
    event = {"type": "payment.finalized", "id": "evt_1", "timestamp": "2027-01-31T12:00:00Z"}
    event["data"] = data
    body = event_body(event["type"], event["id"], datetime(2027, 1, 31, 12, tzinfo=UTC), data)
    assert body == json.dumps(event, separators=(",", ":"))
    assert Event.FromString(event_record(event, "ann")) == Event(**event, wallet="ann")
