"""SQL storage. Only `sqlite`, `postgresql` and `dialect` depend on the database engine."""
