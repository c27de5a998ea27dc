"""`make contract` passes additions and fails on each kind of breaking change."""

import json
import re
import shutil
import subprocess
import sys
from copy import deepcopy

import pytest
import yaml

from prism_core import __version__, topics
from prism_core.errors import PrismError
from tests.contract import changelog, files, openapi, surface
from tests.support import tools
from tests.support.releases import RELEASES, ROOT, export

DOCUMENT = json.loads((ROOT / "schemas/openapi.json").read_bytes())


class Edited:
    def __init__(self):
        self.document = deepcopy(DOCUMENT)
        self.paths = self.document["paths"]
        self.route = self.paths["/api/memos"]["get"]
        self.limit = next(p for p in self.route["parameters"] if p["name"] == "limit")
        self.memo = self.document["components"]["schemas"]["Memo"]
        self.fields = self.memo["properties"]


BREAKING = {
    "GET /api/stats: removed": lambda e: e.paths.pop("/api/stats"),
    "limit: removed": lambda e: e.route["parameters"].remove(e.limit),
    "limit: newly required": lambda e: e.limit.update(required=True),
    "key: newly required": lambda e: e.route["parameters"].append(
        {"name": "key", "in": "query", "required": True}
    ),
    "maximum narrowed to 100": lambda e: e.limit["schema"].update(maximum=100),
    "minimum narrowed to 2": lambda e: e.limit["schema"].update(minimum=2),
    "values narrowed to [50]": lambda e: e.limit["schema"].update(enum=[50]),
    "no longer accepts integer": lambda e: e.limit["schema"].update(type="boolean"),
    "the default was 50": lambda e: e.limit["schema"].update(default=20),
    "400: removed": lambda e: e.route["responses"].pop("400"),
    "data[].slot: removed": lambda e: e.fields.pop("slot"),
    "slot: may now be absent": lambda e: e.memo["required"].remove("slot"),
    "slot: may now be string": lambda e: e.fields["slot"].update(type="string"),
    "slot: may now be null": lambda e: e.fields.update(
        slot={"anyOf": [{"type": "integer"}, {"type": "null"}]}
    ),
    "format is no longer date-time": lambda e: e.fields["created_at"].pop("format"),
}


@pytest.mark.parametrize("expected", BREAKING)
def test_a_breaking_change_to_the_api_is_named(expected):
    edited = Edited()
    BREAKING[expected](edited)
    assert expected in "\n".join(openapi.breaks(DOCUMENT, edited.document))


def test_additions_and_wider_limits_break_nothing():
    edited = Edited()
    edited.paths["/api/new"] = edited.paths["/api/stats"]
    edited.route["parameters"].append({"name": "new", "in": "query", "schema": {}})
    edited.limit["schema"].update(maximum=1000, type="number")
    edited.fields["new"] = {"type": "string"}
    assert list(openapi.breaks(DOCUMENT, edited.document)) == []


def test_a_new_field_passes_and_a_proto_topic_or_route_that_breaks_the_release_is_named(tmp_path):
    tools.require("buf")
    released, present = tmp_path / "released", tmp_path / "present"
    export(RELEASES[0], released)
    for folder in ("protos", "schemas"):
        shutil.copytree(released / folder, present / folder)

    def edit(name, old, new):
        text = (present / name).read_text()
        assert old in text
        (present / name).write_text(text.replace(old, new))

    edit("protos/solana.proto", "string memo = 8;", "string memo = 8; string added = 99;")
    edit("protos/simulator.proto", "uint64 fee =", "string fee =")
    assert list(files.breaks(released, present)) == []

    edit("protos/solana.proto", "string memo = 8;", "uint64 memo = 8;")
    edit("schemas/topics.json", '"key": "pubkey"', '"key": "slot"')
    edit("schemas/openapi.json", '"/api/stats"', '"/api/totals"')
    errors = "\n".join(files.breaks(released, present))
    assert 'changed type from "string" to "uint64"' in errors
    assert "account.v1: its key was pubkey" in errors
    assert "GET /api/stats: removed" in errors


def test_a_lost_or_changed_command_flag_setting_or_python_name_is_named():
    released = surface.surface()
    added = {
        "prism new": "a command",
        "prism new --to": "required",
        "prism tail -n": "1 by default",
    }
    wider = {"prism backfill --to": "None by default"}
    assert list(surface.breaks(released, released | added | wider)) == []

    lost = ["prism dlq retry", "prism verify --repair", "prism_core.topics.MEMO"]
    present = {name: fact for name, fact in released.items() if name not in lost} | {
        "setting API_PORT": "80 by default",
        "prism_core.consumer.consume follow": "False by default",
        "prism status --chain": "required",
    }
    assert set(surface.breaks(released, present)) == {
        *(f"{name}: removed" for name in lost),
        "setting API_PORT: was 3000 by default, and is 80 by default",
        "prism_core.consumer.consume follow: was True by default, and is False by default",
        "prism status --chain: newly required",
    }


def test_a_break_passes_only_where_the_changelog_tells_users_of_that_very_break():
    moved, removed = "setting API_PORT: was 3000 by default, and is 80 by default", "x: removed"
    entry = f"- `API_PORT` is now 80.\n  Set it to 3000.\n  <!-- {moved} -->\n"
    found = [moved, "setting API_PORT: removed", removed]
    assert changelog.unannounced(found, f"## 1.0\n\n{entry}- `x` is gone.\n") == found[1:]
    hidden = f"- `API_PORT` is faster.\n- Something else.\n  <!-- {moved} -->\n"
    assert changelog.unannounced([moved], hidden) == [moved]


def test_every_place_that_states_the_version_agrees():
    chart = yaml.safe_load((ROOT / "deploy/k8s/Chart.yaml").read_text())
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    printed = subprocess.check_output([sys.executable, "-m", "prism_cli", "--version"], text=True)
    assert {
        printed.strip().removeprefix("prism "),
        chart["version"],
        chart["appVersion"],
        DOCUMENT["info"]["version"],
        re.findall(r"^## (.+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[0],
        *re.findall(r"/prism:([\d.]+)", pages),
    } == {__version__}


def test_a_shallow_clone_is_told_how_to_get_the_release(tmp_path):
    clone = ["git", "clone", "--quiet", "--depth=1", "--no-checkout", ROOT.as_uri(), tmp_path]
    subprocess.run(clone, check=True)
    with pytest.raises(PrismError, match=r"e5fec6f is not in the history .* --unshallow"):
        export(RELEASES[0], tmp_path / "release", tmp_path)


@pytest.mark.parametrize("topic", topics.TOPICS, ids=lambda topic: topic.label)
def test_the_topics_page_has_a_row_for_the_topic_with_its_message(topic):
    lines = (ROOT / "docs/topics.md").read_text().splitlines()
    start = f"| `{topic.name('prism')}` | `{topic.message.DESCRIPTOR.name}` |"
    assert any(line.startswith(start) for line in lines)


def test_importing_the_consumer_loads_no_service_and_no_database_driver():
    code = "import sys, prism_core.consumer; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "confluent_kafka" in loaded
    assert not loaded & {"sqlalchemy", "psycopg", "faust", "fastapi", "grpc", "prism_cli"}
