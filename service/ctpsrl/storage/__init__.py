"""Where problems, logs and agents are kept: one interface, in memory and in SQL."""
