"""Turn bounds and comparisons into records and sentences, with the user's labels and no I/O."""
