"""`make contract` and `make release-schemas`: python -m tests.contract check|release [ROOT]"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

from prism_core.errors import PrismError
from tests.contract import openapi
from tests.support import tools

RELEASED = "schemas/released"
PRIVATE_PROTOS = ("geyser.proto", "simulator.proto")  # a node's formats, which no topic declares


def release(root):
    shutil.rmtree(root / RELEASED, ignore_errors=True)
    private = shutil.ignore_patterns(*PRIVATE_PROTOS)
    shutil.copytree(root / "protos", root / RELEASED / "protos", ignore=private)
    for name in ("openapi.json", "topics.json"):
        shutil.copy(root / "schemas" / name, root / RELEASED)


def breaks(root):
    def both(name):
        return [json.loads((root / at / name).read_bytes()) for at in (RELEASED, "schemas")]

    command = [tools.fetch("buf"), "breaking", "protos", "--against", f"{RELEASED}/protos"]
    buf = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if buf.returncode:
        yield (buf.stdout + buf.stderr).strip() or f"buf exited with {buf.returncode}"
    yield from topic_breaks(*both("topics.json"))
    yield from openapi.breaks(*both("openapi.json"))


def topic_breaks(released, present):
    by_name = {topic["name"]: topic for topic in present}
    for old in released:
        if (new := by_name.get(old["name"])) is None:
            yield f"{old['name']}: removed"
            continue
        for part in ("key", "message"):
            if new[part] != old[part]:
                yield f"{old['name']}: its {part} was {old[part]}, and is {new[part]}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.contract")
    parser.add_argument("action", choices=["check", "release"])
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).parents[2])
    args = parser.parse_args()
    try:
        if args.action == "release":
            release(args.root)
        elif found := list(breaks(args.root)):
            sys.exit("\n".join([f"This breaks clients of the release in {RELEASED}:", *found]))
    except PrismError as error:
        sys.exit(str(error))
