"""Programs that run under a release's code as well as under today's.

They import only what the release's manual documents, and print their results as JSON.
"""
