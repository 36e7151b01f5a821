"""Simulated domains whose episodes have several steps, and whose decisions carry features."""

from ctpsrl_sim.episodic.cartpole import CartPole
from ctpsrl_sim.episodic.domain import LOGS, EpisodicDomain
from ctpsrl_sim.episodic.dunning import Dunning

__all__ = ["EPISODIC_DOMAINS", "LOGS", "CartPole", "Dunning", "EpisodicDomain"]

EPISODIC_DOMAINS: dict[str, EpisodicDomain] = {each.name: each for each in (Dunning(), CartPole())}
