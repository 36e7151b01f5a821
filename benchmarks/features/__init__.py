"""Learning from feature columns, beside other contextual bandits."""
