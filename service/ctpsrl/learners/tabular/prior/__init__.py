"""The parts of the adaptive prior, each of which `PriorOptions` can switch off.

None of them is in the paper. Each module names the standard result that it builds on. Their
combination and their constants are justified by the regret that `benchmarks/regret` measures.
"""
