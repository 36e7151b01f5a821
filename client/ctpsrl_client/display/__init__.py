"""Display results in the terminal, a notebook, an HTML file and the dashboard.

The `*_view` modules choose what to show and build `charts`. The `*_html` modules render those.
"""
