"""Parse columns of text into validated rows and their counts."""
