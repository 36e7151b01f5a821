"""An agent in this process."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import ctpsrl_client
from ctpsrl.agent.snapshot import read_snapshot
from ctpsrl.app.agents.lifecycle import NEEDS_SERVICE, settings_needing_service
from ctpsrl.app.agents.model_fits import update_model
from ctpsrl.app.agents.snapshots import load_snapshot
from ctpsrl.storage.memory.decisions import reindex
from ctpsrl_client import Sync
from ctpsrl_client.files import FileName

if TYPE_CHECKING:
    from ctpsrl.interfaces.python.problem import Problem


class Agent(ctpsrl_client.Agent[Sync]):
    """An agent in your own process. Get one from `Problem.agent` or `Agent.load`.

    It has all the calls of `ctpsrl_client.Agent`. Threads may share it.

    Attributes:
        problem: The agent's problem. Logs that are added to it affect new episodes.
    """

    problem: "Problem"

    def __init__(self) -> None:
        raise TypeError("Get an agent from `problem.agent(...)` or `Agent.load(file)`.")

    @classmethod
    def _of(cls, problem: "Problem", name: str) -> Self:
        agent, target = cls.__new__(cls), problem._target._replace(agent=name)
        super(Agent, agent).__init__(problem._driver, problem._transport, target)
        agent.problem = problem
        return agent

    @classmethod
    def load(cls, file: FileName) -> "Agent":
        """Load an agent that `save` wrote, in the library or from a service.

        Settings that need a service are dropped, with a warning. The agent's `problem` has the
        counts of its datasets, but not their rows.

        Raises:
            RefusedError: If the file is damaged, or a later release wrote it.
        """
        from ctpsrl.interfaces.python.problem import Problem

        problem = Problem._undeclared("problem")
        with problem._local.turn(), Path(file).open("rb") as opened:
            saved = read_snapshot(opened)
            embedded = replace(saved, settings=replace(saved.settings, **NEEDS_SERVICE))
            load_snapshot(problem._local.context, problem._storage, embedded)
        if dropped := ", ".join(settings_needing_service(saved.settings)):
            remedy = " Report every reward, zeros included." * ("reward_window" in dropped)
            text = f"This agent ignores {dropped}, which only a service can apply.{remedy}"
            warnings.warn(text, stacklevel=2)
        problem._target = problem._target._replace(problem=saved.problem_name)
        return problem.agent(saved.name)

    def forget_decisions(self) -> int:
        """Free the memory of the decisions that are learned and belong to no open episode.

        What was learned stays, but these decisions can no longer be replayed or corrected.

        Returns:
            The number of decisions that were forgotten.
        """
        local, storage, names = self.problem._local, self.problem._storage, self._target[:2]
        with local.turn():
            entry = storage.tables.agents[storage.agents.require(*names).id]
            if entry.outcomes:
                # The stored model must hold these outcomes before they go.
                update_model(local.context, *names)
            forgotten = entry.journal.forget_finished()
            reindex(entry)
        return forgotten

    def __reduce__(self) -> Any:
        raise TypeError("An agent cannot be pickled or copied. Use `agent.save` and `Agent.load`.")

    def __repr__(self) -> str:
        return f"<ctpsrl.Agent {self.name!r} of {self._target.problem!r}>"
