"""Check that a log which is declared unconfounded looks like a simple randomised experiment."""
