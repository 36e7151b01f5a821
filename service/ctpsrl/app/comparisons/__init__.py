"""The use case that compares two policies of any kind."""
