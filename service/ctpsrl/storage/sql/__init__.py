"""Tables and queries. Only `sqlite`, `postgresql` and `dialect` know which database runs."""
