"""The ways to reach the use cases: Python, HTTP, the command line and the dashboard."""
