"""What the logs tell, with labels and in words. Pure: evidence in, plain records out."""
