"""The adaptive prior's parts. `Recipe` switches each off; `dirichlet` joins the first three.

    sparseness    the weight of an outcome that no line has shown
    borrowing     how many lines the observation's other actions lend
    strength      how many lines the confounded logs count as, under a `hyperprior`
    dispersion    the real variance of a reward that is declared by a range
    coupling      rewards that go with what follows them
    sharpening    draws that explore less
    doubt         draws that ignore the logs

None is in the paper. Each file names the standard result that it rests on; how the parts are put
together, and their constants, are justified by the regret that `benchmarks/regret` measures.
"""
