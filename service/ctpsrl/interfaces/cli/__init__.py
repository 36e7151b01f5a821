"""The command line. Each subcommand is one function, which `main` loads on demand."""
