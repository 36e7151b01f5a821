"""The library: the client's `Problem`, `Agent` and `Episode` on an in-process transport."""
