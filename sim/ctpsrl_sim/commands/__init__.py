"""The commands `ctpsrl demo`, `ctpsrl simulate` and `ctpsrl reproduce`."""
