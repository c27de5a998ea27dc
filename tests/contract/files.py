"""What a client of one tree's protos/ and schemas/ would trip over in a later tree's."""

import json
import subprocess

from tests.contract import openapi
from tests.support import tools

PRIVATE_PROTOS = ("geyser.proto", "simulator.proto")  # a node's formats, which no topic declares


def breaks(released, present):
    def both(name):
        return [json.loads((root / "schemas" / name).read_bytes()) for root in (released, present)]

    yield from _proto_breaks(released, present)
    yield from _topic_breaks(*both("topics.json"))
    yield from openapi.breaks(*both("openapi.json"))


def _proto_breaks(released, present):
    config = {"version": "v1", "breaking": {"use": ["FILE"], "ignore": PRIVATE_PROTOS}}
    command = [tools.fetch("buf"), "breaking", "--config", json.dumps(config)]
    command += ["--against", released / "protos", "--error-format", "json"]
    buf = subprocess.run(command, cwd=present / "protos", capture_output=True, text=True)
    for found in map(json.loads, buf.stdout.splitlines()):  # less its line number, which moves
        yield f"{found.get('path', 'protos')}: {found['message']}"
    if buf.returncode and not buf.stdout:
        yield buf.stderr.strip() or f"buf exited with {buf.returncode}"


def _topic_breaks(released, present):
    by_name = {topic["name"]: topic for topic in present}
    for old in released:
        if (new := by_name.get(old["name"])) is None:
            yield f"{old['name']}: removed"
            continue
        for part in ("key", "message", "table"):
            if old[part] is not None and new[part] != old[part]:
                yield f"{old['name']}: its {part} was {old[part]}, and is {new[part]}"
