"""Forecast a launch, by simulating it in worlds that fit the logs and the outcomes so far."""
