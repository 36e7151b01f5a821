"""Aggregation of a Spark DataFrame on its cluster. This is imported only when one is uploaded."""
