"""The use cases for problems, datasets, uploads and the analysis of logs."""
