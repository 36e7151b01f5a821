"""The agent and the rules of its episodes, free of any database.

The library, the service and the benchmarks all serve their actions from here.
"""
