"""How often comparisons hold the truth, and how long they take."""
