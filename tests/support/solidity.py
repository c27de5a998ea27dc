"""Contracts compiled by the Solidity team's own build for npm, and calls to them."""

import hashlib
import json
import shutil
import subprocess

from prism_dev.local.files import locked
from tests.support.tools import FOLDER, give_up

PACKAGE = "solc@0.8.28"
_COMPILE = "process.stdout.write(require('solc').compile(require('fs').readFileSync(0, 'utf8')))"


def compiled(path):
    """By contract, its creation code, and its selectors by function name."""
    source, folder = path.read_text(), FOLDER / "solc"
    saved = folder / f"{hashlib.sha256((PACKAGE + source).encode()).hexdigest()[:16]}.json"
    with locked(FOLDER / "solc.lock", 600, "solc is still being installed"):
        if not saved.exists():
            saved.write_text(json.dumps(_compile(source, folder)))
    return json.loads(saved.read_text())


def _compile(source, folder):
    if not shutil.which("npm"):
        give_up("solc needs npm")
    flags = ["--silent", "--ignore-scripts", "--no-save", "--prefix", folder]
    subprocess.run(["npm", "install", *flags, PACKAGE], check=True)
    wanted = {"*": {"*": ["evm.bytecode.object", "evm.methodIdentifiers"]}}
    asked = {"language": "Solidity", "sources": {"a.sol": {"content": source}}}
    asked["settings"] = {"outputSelection": wanted}
    run = ["node", "-e", _COMPILE]
    found = json.loads(subprocess.check_output(run, input=json.dumps(asked), text=True, cwd=folder))
    assert "contracts" in found, found["errors"]
    return {
        name: {
            "code": f"0x{each['evm']['bytecode']['object']}",
            "selectors": {
                k.partition("(")[0]: v for k, v in each["evm"]["methodIdentifiers"].items()
            },
        }
        for name, each in found["contracts"]["a.sol"].items()
    }


def calldata(contract, function, *arguments):
    words = (f"{a:064x}" if isinstance(a, int) else f"{a[2:]:0>64}" for a in arguments)
    return f"0x{contract['selectors'][function]}{''.join(words)}"
