"""Readers that turn the files of a log into columns of text."""
