"""The decoders of the simulator's own program and contract, and its EVM shop's wallet."""

from prism_dev.simulator.evm import market as contract
from prism_dev.simulator.evm.chain import SHOP
from prism_dev.simulator.solana import market as program
from prism_domain.decoders import changing
from prism_domain.decoders.request import Request
from prism_ops import watch
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import connect, scalar
from prism_runtime.settings import Settings


def add_demo_tables(settings: Settings) -> None:
    """Only once, so that what the user has changed or removed stays so."""
    abi = contract.ABI_FILE.read_bytes()
    requests = (
        Request("market", program.IDL_FILE.read_bytes(), indexes=["trader"]),
        Request("evm_market", abi, addresses=[contract.ADDRESS], indexes=["buyer"]),
    )
    with connect(settings) as connection:
        for request in requests:
            if not scalar(connection, "SELECT true FROM decoders WHERE name = %s", [request.name]):
                changing.add(connection, settings, Publisher(settings), request)
        listed = scalar(connection, "SELECT true FROM watched_addresses WHERE address = %s", [SHOP])
    if not listed:
        watch.add(settings, {SHOP: "simulated shop"}, None, None)
