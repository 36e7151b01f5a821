"""Commands for operators and analysts. Each is one function that `main` loads."""
