"""The ways in which the EVM node can be told to fall short. Each can change while it runs."""

from dataclasses import dataclass

from prism_dev.simulator.evm.chain import SHOP, Json, Mined
from prism_dev.simulator.provider_faults import ProviderFaults


@dataclass(slots=True)
class EvmFaults(ProviderFaults):
    state_blocks: int | None = None  # balances are known after only this many of the last blocks
    no_traces: bool = False

    def served(self, mined: Mined) -> Mined:
        """Without the dropped transactions. Places and gas are counted again, to hide the gap."""
        if not self.dropping:
            return mined
        pairs = zip(mined.block["transactions"], mined.receipts, strict=True)
        kept = [pair for pair in pairs if not self.drops(pair[0]["hash"], _pays_the_shop(*pair))]
        places = [{"transactionIndex": hex(index)} for index in range(len(kept))]
        receipts = [receipt | place for (_, receipt), place in zip(kept, places, strict=True)]
        rest = {
            "transactions": [sent | place for (sent, _), place in zip(kept, places, strict=True)],
            "gasUsed": hex(sum(int(receipt["gasUsed"], 16) for receipt in receipts)),
        }
        return Mined(mined.block | rest, receipts)


def _pays_the_shop(sent: Json, receipt: Json) -> bool:
    receivers = [sent["to"], *(f"0x{log['topics'][2][-40:]}" for log in receipt["logs"])]
    return receipt["status"] == "0x1" and sent["from"] != SHOP and SHOP in receivers
