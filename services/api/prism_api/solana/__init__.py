"""What the Solana routes and the stream share: parameters, queries and models."""
