"""Learning at horizon 1 from feature columns."""
