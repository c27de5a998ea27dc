"""Users' decoders in PostgreSQL: their catalogue, their schemas, and their rows as served."""
