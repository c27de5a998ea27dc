"""Programs that only tests need, from conda-forge: python -m tests.support.tools buf kcat"""

import os
import sys
from pathlib import Path

from prism_core.errors import PrismError
from prism_dev.local.programs import conda

FOLDER = Path(__file__).parents[2] / ".tools"
TOOLS = {
    "buf": ("buf", 1),
    "kcat": ("kafkacat", 1),
    "helm": ("kubernetes-helm", 4),
    "kube-apiserver": ("kubernetes-server", 1),
    "kube-controller-manager": ("kubernetes-server", 1),
    "etcd": ("etcd", 3),
    "docker-compose": ("docker-compose", 5),
    "prometheus": ("prometheus", 2),
}
"""By program: its package and major version."""


def fetch(program):
    return conda(*TOOLS[program], FOLDER) / "bin" / program


def give_up(reason):
    """Skips a test that lacks something, except in CI."""
    import pytest

    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require(program):
    """For a test, which skips when the program cannot be had, but fails in CI."""
    try:
        return fetch(program)
    except PrismError as error:
        give_up(str(error))


if __name__ == "__main__":
    if not sys.argv[1:] or set(sys.argv[1:]) - TOOLS.keys():
        sys.exit(f"name one or more of: {', '.join(TOOLS)}")
    try:
        print(*map(fetch, sys.argv[1:]), sep="\n")
    except PrismError as error:
        sys.exit(str(error))
