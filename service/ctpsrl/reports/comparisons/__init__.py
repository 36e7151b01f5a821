"""Answer whether one policy is better than another, and how much hidden bias would change that."""
