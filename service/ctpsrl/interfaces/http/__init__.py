"""The HTTP API. Each route parses its request, calls one use case and responds after the commit."""
