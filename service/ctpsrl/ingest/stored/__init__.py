"""The storage format of logged rows, and their export to files."""
