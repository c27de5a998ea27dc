"""What is compiled, and from what. setup.py runs this file too, so it imports nothing of Prism."""

from hashlib import sha256
from pathlib import Path

FOLDER = Path(__file__).parent
ROOT = FOLDER.parents[1]

RULES = "rules__mypyc"
"""The library that mypyc makes of the modules below, named as a kernel is."""

MODULES = tuple(
    f"prism_decode.{name}"
    for name in (
        "packed",
        "projections.accounts",
        "projections.asset_transfers",
        "projections.failed_transactions",
        "projections.large_transfers",
        "projections.memos",
        "projections.transactions",
        "projections.transfer_references",
        "refract",
        "solana.asset_transfers",
        "solana.balances",
        "solana.block",
        "solana.credits",
        "solana.executed",
        "solana.programs",
        "solana.read_geyser",
        "solana.replay",
        "solana.steps",
        "solana.token_tracker",
        "solana.transaction",
        "solana.watch",
    )
)
"""Those that run for every Solana transaction. Any other works beside them, uncompiled."""


def binaries() -> list[str]:
    return [*sorted(source.stem for source in FOLDER.glob("*.c")), RULES]


def source_of(module: str) -> Path:
    return ROOT / f"{module.replace('.', '/')}.py"


def entry_of(module: str) -> str:
    """The binary through which it is imported. Beside its source, it would always win."""
    return f"_{module.replace('.', '__')}"


def stamp(binary: str) -> str:
    if binary == RULES:  # mypyc may copy constants from the modules that they import
        files = [source_of(module) for module in (*MODULES, "prism_core.chain")]
    else:
        files = [FOLDER / f"{binary}.c", *sorted(FOLDER.glob("*.h"))]
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
