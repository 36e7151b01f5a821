"""Lines as they are stored, and their way back to files."""
