"""What keeps a process going: batching, caches, metrics and upkeep."""
