"""The rules that decide which records a block gives."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from prism_core.chain import ALL, SOLANA, WATCHED
from prism_core.pb.pipeline_pb2 import Configuration
from prism_decode.decoders.running import NO_DECODERS, Decoders
from prism_decode.watch import Watch, WatchList


@dataclass(frozen=True)
class Rules:
    """Two are equal when their settings are."""

    large_transfer_lamports: int = 10**9
    evm_large_transfer_wei: int = 10**18
    watch_addresses: frozenset[str] = frozenset()
    index_scope: str = ""
    """If it is not set, `watch_addresses` alone filter Solana."""
    balance_changes: str = WATCHED

    version: int = field(default=0, compare=False)
    listed: WatchList | None = field(default=None, compare=False, repr=False)
    former: frozenset[str] | None = field(default=None, compare=False)
    """In a lookback, all that `watch_addresses` has held."""
    decoders: Decoders = field(default=NO_DECODERS, compare=False, repr=False)

    @classmethod
    def of(cls, configuration: Configuration) -> "Rules":
        return cls(
            int(configuration.large_transfer_lamports),
            int(configuration.evm_large_transfer_wei),
            frozenset(configuration.watch_addresses),
            configuration.index_scope,
            configuration.balance_changes or WATCHED,
        )

    @property
    def configuration(self) -> Configuration:
        return Configuration(
            large_transfer_lamports=str(self.large_transfer_lamports),
            evm_large_transfer_wei=str(self.evm_large_transfer_wei),
            watch_addresses=sorted(self.watch_addresses),
            index_scope=self.index_scope,
            balance_changes=self.balance_changes,
        )

    def filters(self, chain_id: int) -> bool:
        """Whether only the watched wallets' transactions are kept."""
        implied = WATCHED if self.watch_addresses and chain_id == SOLANA else ALL
        return (self.index_scope or implied) == WATCHED

    def configured_on(self, chain_id: int) -> frozenset[str]:
        """The wallets of `watch_addresses`, which are all Solana's."""
        return self.watch_addresses if chain_id == SOLANA else frozenset()

    @cached_property
    def watch(self) -> Watch:
        addresses = self.watch_addresses.union(self.former or ())
        return Watch(addresses, self.listed, self.version, lookback=self.former is not None)


def by_address(rules: Rules, asked: Rules) -> Rules:
    """For a block that holds only what was `asked` for, whatever the rules say by now."""
    if rules.index_scope == WATCHED and rules.decoders is asked.decoders:
        return rules
    return replace(rules, index_scope=WATCHED, decoders=asked.decoders)
