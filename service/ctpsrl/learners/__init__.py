"""Learners: each keeps a posterior, ranks actions with it, and updates it with outcomes."""
