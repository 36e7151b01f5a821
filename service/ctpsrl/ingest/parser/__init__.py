"""From columns of text to checked lines and their counts."""
