import pytest

from ctpsrl.ingest.formats import engine


@pytest.fixture
def tiny_batches(monkeypatch):
    """Every few lines lie on the border of a batch."""
    monkeypatch.setattr(engine, "BATCH_ROWS", 3)
