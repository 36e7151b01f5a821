"""Learning from features in episodes of several steps, beside other methods."""
