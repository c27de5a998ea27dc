"""Solana's sources: Yellowstone gRPC, blockSubscribe and getBlock."""
