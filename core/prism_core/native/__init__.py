"""Compiled code: kernels for wire formats, each with a twin in Python, and the Solana rules."""

import os
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

from prism_core.native.sources import FOLDER, MODULES, RULES, binaries, entry_of, stamp

PURE = "PRISM_PURE_PYTHON"
"""In the environment, it turns all compiled code off."""


def turned_off() -> bool:
    return os.environ.get(PURE, "").strip().lower() not in ("", "0", "false", "no", "off")


def find(stem: str) -> str | None:
    path = FOLDER / f"{stem}{EXTENSION_SUFFIXES[0]}"
    return str(path) if not turned_off() and path.exists() else None


def find_current(name: str) -> str | None:
    """None too if it was built from other sources than those that are here now."""
    with suppress(OSError):
        if (path := find(f"_{name}")) and stamp(name).encode() in Path(path).read_bytes():
            return path
    return None


@cache
def entries() -> dict[str, str]:
    """By module, its binary. All or none, since they call each other directly."""
    found = {module: path for module in MODULES if (path := find(entry_of(module)))}
    return found if len(found) == len(MODULES) and find_current(RULES) else {}


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in MODULES and entries():
            return spec_from_file_location(name, entries()[name])
        return None


def prefer_compiled() -> None:
    """Has Python import the modules that mypyc compiled, if their sources are still the same."""
    sys.meta_path.insert(0, _Finder())


@cache
def kernel(name: str) -> Any:
    """The module that `name`.c builds, or None."""
    with suppress(ImportError):
        if find_current(name):
            return import_module(f"{__name__}._{name}")
    return None


def missing() -> list[str]:
    """What runs in Python, though it could be compiled."""
    kernels = [name for name in binaries() if name != RULES and not kernel(name)]
    return kernels if entries() else [*kernels, "the Solana rules"]


def which_path() -> str:
    """A sentence for the log, at a service's start."""
    if turned_off():
        return f"running in pure Python, since {PURE} is set"
    if names := missing():
        return (
            f"running in pure Python, which is slower, for {', '.join(names)}: nothing was "
            "compiled from the present sources; install Prism again, with a C compiler"
        )
    return "running compiled code"
