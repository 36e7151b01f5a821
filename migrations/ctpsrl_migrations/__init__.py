"""Alembic migrations: one chain for both databases, and the only way to a schema."""
