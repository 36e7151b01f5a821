"""The machinery of a serving process: batching, caches, workers, metrics and maintenance."""
