"""The parts of an upload that need no storage: its digests, its receipt, and row matching."""
