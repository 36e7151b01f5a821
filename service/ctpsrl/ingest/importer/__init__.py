"""From what a user has on disk to a problem and its uploads."""
