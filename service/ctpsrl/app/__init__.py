"""Use cases. They own the transactions, and know nothing of HTTP."""
