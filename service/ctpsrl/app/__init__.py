"""The use cases. Each is written once, over a `Storage`, and every interface calls it."""
