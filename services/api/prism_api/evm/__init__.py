"""What the EVM routes share: parameters, queries and models."""
