"""Alembic migrations, shipped as the package prism_migrations."""
