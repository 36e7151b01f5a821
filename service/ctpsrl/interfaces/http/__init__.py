"""HTTP: routes that parse, call one use case and answer after the commit."""
