"""A Spark DataFrame, counted on its cluster. Imported only when one is given."""
