"""The library's default agent as a player."""

import ctpsrl
from ctpsrl_sim.episodic.logs import store_log
from ctpsrl_sim.episodic.play import AgentPlayer


def default_agent(domain, log, seed):
    problem = ctpsrl.Problem(**domain.declaration)
    if log is not None:
        store_log(problem, domain, log, seed)
    return AgentPlayer(problem.agent(seed=seed), domain)
