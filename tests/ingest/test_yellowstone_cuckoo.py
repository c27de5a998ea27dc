"""Ingest's cuckoo filter and the simulator's lookup, against a table from Yellowstone's crate."""

from prism_decode.solana.transaction import address
from prism_dev.simulator.solana.addresses import address as made_up
from prism_dev.simulator.solana.addresses import key_bytes
from prism_dev.simulator.solana.geyser_cuckoo import contains
from prism_ingest.sources.yellowstone_cuckoo import Cuckoo

# Made by yellowstone-grpc-proto 14.0.1, with its default seed and a capacity of 12.
SEED = int.from_bytes(b"yllwstn!")
KEYS = [bytes(range(7 * n, 7 * n + 32)) for n in range(1, 11)]
TABLE = bytes.fromhex("000000000000000019622dfd15225b1e39c0d7a200000000945c84533db1907d")


def fingerprints(table):
    return sorted(memoryview(table).cast("H"))


def test_both_ends_agree_with_yellowstones_own_table():
    assert all(contains(TABLE, SEED, key) for key in KEYS)
    assert not contains(TABLE, SEED, bytes(32))
    ours = Cuckoo(SEED).holding(frozenset(map(address, KEYS)))
    assert fingerprints(ours.data) == fingerprints(TABLE)
    assert all(contains(ours.data, SEED, key) for key in KEYS)


def test_no_member_is_lost_as_the_table_fills_shrinks_and_grows():
    wallets, cuckoo = [made_up(f"wallet {n}") for n in range(2000)], Cuckoo(7)
    for first, last, size in (0, 920, 1024), (500, 1420, 1024), (500, 2000, 2048):
        table = cuckoo.holding(frozenset(wallets[first:last])).data
        found = [wallet for wallet in wallets if contains(table, 7, key_bytes(wallet))]
        assert set(found) >= set(wallets[first:last])
        assert len(found) <= last - first + 2
        assert len(table) == 2 * size
