"""Compiled code against the same in Python."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from prism_core import native
from prism_core.native.sources import ROOT as SOURCES
from prism_core.pb.solana_pb2 import BlockManifest, Memo
from prism_decode.solana.executed import SharedFields
from tests.support.tools import give_up

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def compiled():
    if native.missing():
        give_up(f"{native.which_path()}; or run `make compile`")


def python(*arguments, cwd=ROOT, **env):
    command = [sys.executable, *map(str, arguments)]
    ended = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.splitlines()


def assert_paths_agree(mutants, recordings):
    arguments = "-m", "tests.support.differential", mutants, *recordings
    fast, pure = python(*arguments), python(*arguments, PRISM_PURE_PYTHON="1")
    assert fast[0] == "running compiled code" and "pure Python" in pure[0]
    assert fast[1:] == pure[1:]


def test_both_paths_give_the_same_bytes_and_dead_letters(recorded):
    assert_paths_agree(500, [recorded / "solana/blocks/361774429.base64.json.gz"])


@pytest.mark.long
def test_the_same_on_every_recorded_block(recorded):
    blocks = recorded.glob("solana/blocks/*.base64.*"), recorded.glob("solana/*/*.ConfirmedBlock.*")
    assert_paths_agree(10_000, sorted(path for paths in blocks for path in paths))


def test_an_edited_source_runs_in_place_of_its_binary(tmp_path):
    for package in ("prism_core", "prism_decode"):
        shutil.copytree(SOURCES / package, tmp_path / package)
    for name, line in (("prism_decode/packed.py", "EDITED = 1"), ("prism_core/native/keys.c", "")):
        with (tmp_path / name).open("a") as source:
            print(line, file=source)
    code = "import prism_core.native as n, prism_decode.packed as p; print(p.EDITED, n.missing())"
    assert python("-c", code, cwd=tmp_path) == ["1 ['keys', 'the Solana rules']"]


def outcome(drafts, name, value):
    record = SharedFields(drafts, slot=7)[Memo]()
    try:
        setattr(record, name, value)
    except (TypeError, ValueError, OverflowError, AttributeError) as error:
        return repr(error)
    record.signature = "later"
    data = record.SerializeToString()
    return data, getattr(record, name), record.revision, record.HasField("memo_bytes")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_draft_takes_and_refuses_what_its_message_does():
    edges = [
        sign * 2**bits + d for sign in (1, -1) for bits in (0, 31, 32, 63, 64) for d in (-1, 0)
    ]
    values = [*edges, True, False, None, 1.5, "", "é", "\ud800", "x" * 5000, b"", b"\xff"]
    for name in ("slot", "tx_index", "id", "memo", "memo_bytes", "success", "block_mark", "typo"):
        for value in values:
            assert outcome(True, name, value) == outcome(False, name, value), (name, value)


def test_only_a_message_of_scalars_has_a_draft():
    shared = SharedFields(True, slot=7)
    assert type(shared[Memo]()) is not Memo
    assert shared[BlockManifest]() == BlockManifest(slot=7)
