"""A token and its factory for Anvil, in bytecode, so that no compiler is needed."""

from tests.support.anvil import TRANSFER_TOPIC
from tests.support.contracts import FACTORY, topic

TOKEN = "0x" + "71" * 20
TRANSFER = "event Transfer(address indexed from, address indexed to, uint256 value)"

# Takes a receiver, an amount and a count, and logs that many transfers of ever smaller amounts.
_TOKEN_CODE = (
    "604035 5b 8015604257 60019003 8060203501600052"
    f"60003533 7f{TRANSFER_TOPIC} 60206000a3 600356 5b00"
).replace(" ", "")
_CONSTRUCTOR = f"60{len(_TOKEN_CODE) // 2:02x}80600b6000396000f3{_TOKEN_CODE}"


def deploy(node):
    """The factory takes a count, and so many times creates such a token and logs its address."""
    size, made = f"{len(_CONSTRUCTOR) // 2:02x}", topic("Made(address)")[2:]
    loop = f"5b 8015604757 60019003 60{size}60206000f0600052 7f{made} 60206000a1 600a56 5b00"
    code = f"0x60{size}6049602039 600035 {loop}{_CONSTRUCTOR}".replace(" ", "")
    node.call("anvil_setCode", FACTORY, code)
    node.call("anvil_setCode", TOKEN, f"0x{_TOKEN_CODE}")


def call(sender, to, *words):
    data = "0x" + "".join(f"{word:064x}" for word in words)
    return {"from": sender, "to": to, "data": data, "gas": hex(300_000)}


def make_child(node):
    """In a block of its own."""
    return "0x" + node.send(**call(node.wallets[0], FACTORY, 1))["logs"][0]["data"][-40:]
