"""Hold an agent to its `limit` at horizon 1, by putting a price on the limited actions."""
