"""Commands for operators and analysts. Each is one function that `ctpsrl.cli` loads."""
