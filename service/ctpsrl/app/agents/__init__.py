"""The use cases for agents: their settings, decisions, outcomes, models and launches."""
