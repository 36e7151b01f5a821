"""The use cases of stored policies."""
