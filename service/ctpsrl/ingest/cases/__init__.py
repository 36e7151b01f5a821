"""Read the cases that a stored policy is applied to, and write them back with their actions."""
