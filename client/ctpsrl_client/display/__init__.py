"""Answers as people see them. The terminal, the notebook, the HTML file and the dashboard share it.

A `*_view` module chooses what is shown, as `charts`. A `*_html` module draws that.
"""
