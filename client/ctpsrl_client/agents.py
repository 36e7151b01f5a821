"""An agent, and an episode that it decides."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack, cast

from ctpsrl_client import types, values
from ctpsrl_client.answers import Answer, Items
from ctpsrl_client.cases import questions_of, transitions_of
from ctpsrl_client.drivers import Handle, Mode, call
from ctpsrl_client.errors import RejectedError
from ctpsrl_client.files import FileName, decision_log_media_type
from ctpsrl_client.flows import Flow
from ctpsrl_client.sources import Table
from ctpsrl_client.types import Label


def _request(
    episode: object,
    step: int | None,
    observation: object,
    allowed: object,
    features: object,
    baseline: object,
    unit: object,
) -> dict[str, object]:
    request = {"episode": episode, "step": step, "observation": observation}
    if not (allowed is features is baseline is unit is None):
        request |= {"allowed": allowed, "baseline": baseline, "unit": unit} | values.case(features)
    return request


def _unless_rejected(results: list[Any]) -> list[Any]:
    for result in results:
        if result["status"] == "rejected":
            raise RejectedError(results)
    return Items(results)


class Episode(Handle[Mode]):
    """One customer's sequence of decisions. Get one from `Agent.episode`.

    It counts the steps for you. A call that failed can be made again, as the step has not advanced.

    Attributes:
        id: The episode's id.
        step: The current step, counted from 0.
    """

    def __init__(self, agent: "Agent[Mode]", id: Label, step: int) -> None:
        self._driver, self._transport, self._target = agent._driver, agent._transport, agent._target
        # In the library, an agent without a name lives only as long as something refers to it.
        self._agent = agent
        self.id = id
        self.step = step
        # Whether the current step has yet to be decided, because the one before was just reported.
        self._is_between_steps = False

    @call
    def decide(
        self,
        observation: Label | None = None,
        *,
        allowed: Iterable[Label] | None = None,
        features: types.Features | None = None,
        baseline: Label | None = None,
        unit: Label | None = None,
    ) -> Flow[types.Decision]:
        """Return the full decision for the current step. The arguments are those of `act`."""
        self._is_between_steps = False
        request = _request(self.id, self.step, observation, allowed, features, baseline, unit)
        return self._transport.decide(self._target, request)

    @call
    def act(
        self,
        observation: Label | None = None,
        *,
        allowed: Iterable[Label] | None = None,
        features: types.Features | None = None,
        baseline: Label | None = None,
        unit: Label | None = None,
    ) -> Flow[str]:
        """Choose the action for the current step. Asking again returns the same action.

        Args:
            observation: The observation's label. Optional if the problem has only one.
            allowed: The actions to choose from. By default, all that are available.
            features: The values of the problem's features, by name.
            baseline: What you would do without the agent. Needed while `traffic` is below 1.
            unit: The customer's id, which keeps a customer in one arm of a launch.

        Returns:
            The action's label.

        Raises:
            RefusedError: If a label is not declared, or this step was decided for other input.

        Examples:
            >>> problem = ctpsrl.Problem(actions=["none", "coupon"], reward={"values": [0, 1]})
            >>> episode = problem.agent().episode()
            >>> episode.act(allowed=["coupon"])
            'coupon'
            >>> episode.record(reward=1)
            'recorded'
        """
        self._is_between_steps = False
        request = _request(self.id, self.step, observation, allowed, features, baseline, unit)
        return (yield from self._transport.decide(self._target, request))["action"]

    @call
    def record(
        self,
        reward: float | None = None,
        next_observation: Label | None = None,
        terminated: bool = False,
        truncated: bool = False,
        *,
        next_features: types.Features | None = None,
        action: Label | None = None,
        metrics: Mapping[str, float | None] | None = None,
    ) -> Flow[types.Status]:
        """Report the outcome of the current step, and advance to the next step.

        If you give only `metrics`, they go to the latest step that was decided, and the episode
        does not advance. So they can come before or after the reward.

        Args:
            reward: The reward. Report zeros too, unless the agent has a `reward_window`.
            next_observation: What followed. Needed before the last step, unless the episode ended.
            terminated: Whether the episode reached its natural end.
            truncated: Whether the episode was cut short for another reason.
            next_features: The features that followed. By default, those of the next decision.
            action: What was really done, if someone overrode the decision.
            metrics: The values of any of the problem's metrics, by name.

        Returns:
            `"recorded"`, `"duplicate"` if it was reported before, or `"late"` after its deadline.

        Raises:
            RejectedError: If the step was not decided, or the outcome is invalid or contradicts
                an earlier report.
        """
        outcome = reward, next_observation, terminated, truncated, next_features, action, metrics
        transition = values.transition(self.id, self.step, *outcome)
        advances = metrics is None or not values.has_only_metrics(transition)
        if self._is_between_steps and not advances:
            transition["step"] -= 1
        results = yield from self._transport.record(self._target, [transition])
        status: types.Status = _unless_rejected(results)[0]["status"]
        if advances:
            self.step, self._is_between_steps = self.step + 1, True
        return status


class Agent(Handle[Mode]):
    """Chooses actions for a problem, and learns from their outcomes. Get one from `Problem.agent`.

    Every call but `put` and `episode` raises `RefusedError` if the agent does not exist.
    """

    @property
    def name(self) -> str:
        """The agent's name within its problem."""
        return self._target.agent

    def episode(self, id: Label | None = None, *, step: int = 0) -> Episode[Mode]:
        """Begin an episode, or continue one that began elsewhere. This sends no request.

        Args:
            id: Your id for the episode. By default, a new one is made.
            step: The step to continue from.
        """
        if id is None or values.plain(id) is None:
            id = self._transport.new_episode_id()
        return Episode(self, id, step)

    @call
    def put(self, **settings: Unpack[types.Settings]) -> Flow[types.AgentInfo]:
        """Create the agent or change its settings. What it has learned is kept.

        Args:
            **settings: The settings to change. The others keep their values.

        Returns:
            The same as `get`.

        Raises:
            RefusedError: If a setting is invalid, or does not suit the problem.
        """
        return self._call("put_agent", values.plain(settings))

    @call
    def get(self) -> Flow[types.AgentInfo]:
        """Return the agent's settings, its counts of decisions and outcomes, and its warnings."""
        return self._call("get_agent")

    @call
    def delete(self) -> Flow[None]:
        """Delete the agent with its decisions and everything that it learned."""
        return self._call("delete_agent")

    @call
    def decide(
        self,
        observation: Label | None = None,
        *,
        episode: Label | None = None,
        step: int | None = None,
        allowed: Iterable[Label] | None = None,
        features: types.Features | None = None,
        baseline: Label | None = None,
        unit: Label | None = None,
    ) -> Flow[types.Decision]:
        """Choose an action. Asking again for the same episode and step returns the same one.

        Args:
            observation: The observation's label. Optional if the problem has only one.
            episode: Your id for the episode. By default, a new one is made.
            step: The step, counted from 0. Optional at horizon 1.
            allowed: The actions to choose from. By default, all that are available.
            features: The values of the problem's features, by name.
            baseline: What you would do without the agent. Needed while `traffic` is below 1.
            unit: The customer's id, which keeps a customer in one arm of a launch.

        Returns:
            The decision, with its `action` and the `episode` to report the outcome under.

        Raises:
            RefusedError: If a label is not declared, or this step was decided for other input.

        Examples:
            >>> problem = ctpsrl.Problem(actions=["none", "coupon"], reward={"values": [0, 1]})
            >>> agent = problem.agent()
            >>> agent.decide(episode="visit-17")["action"] in ("none", "coupon")
            True
            >>> agent.record([{"episode": "visit-17", "reward": 1}])
            [{'episode': 'visit-17', 'step': 0, 'status': 'recorded'}]
        """
        request = _request(episode, step, observation, allowed, features, baseline, unit)
        return self._transport.decide(self._target, request)

    @call
    def decide_batch(
        self, questions: Iterable[types.Question] | Table
    ) -> Flow[list[types.Decision]]:
        """Make several decisions at once.

        Args:
            questions: Mappings with the arguments of `decide`, or a table with such columns. A
                table's other columns are features.

        Returns:
            The decisions, in the same order.

        Raises:
            RejectedError: If any item was rejected. The others were still decided.
        """
        results = yield from self._transport.decide_batch(self._target, questions_of(questions))
        return _unless_rejected(results)

    @call
    def record(
        self, transitions: Iterable[types.Transition] | Table
    ) -> Flow[list[types.TransitionResult]]:
        """Report outcomes. Each is learned exactly once, however often it is reported.

        Args:
            transitions: Mappings or a table. Each item names its decision by `episode` and `step`,
                or by `unit`, and has the arguments of `Episode.record`. Items with different
                `event` ids add up, `time` says when one happened, and `correction` replaces it.
                A table's other columns are metrics.

        Returns:
            Each transition's status, in the same order.

        Raises:
            RejectedError: If any item was rejected. The others were still recorded.
        """
        results = yield from self._transport.record(self._target, transitions_of(transitions))
        return _unless_rejected(results)

    @call
    def lift(self) -> Flow[types.Lift]:
        """Return the agent's gain over the baseline, with an interval that is valid at any time.

        Its `metrics` hold the same for each of the problem's metrics, with any guardrail.
        """
        return self._call("get_lift")

    @call
    def forecast(
        self,
        *,
        traffic: float | None = None,
        per_day: float | None = None,
        baseline: Label | None = None,
        baseline_dataset: str | None = None,
    ) -> Flow[types.Forecast]:
        """Simulate a launch, to tell how long its verdict will take and what it will gain and cost.

        This takes a few seconds, and changes nothing.

        Args:
            traffic: The share of episodes that the agent decides. By default, its `traffic`.
            per_day: The episodes a day in both arms together. By default, the recent rate.
            baseline: The action that the baseline always takes. By default, the baseline is that of
                recent requests, the `default_action`, or the policy of the only confounded log.
            baseline_dataset: Instead of `baseline`, the dataset that the baseline policy logged.

        Returns:
            A `statement`, the `chances` of each verdict, and 80% ranges for the `days` until the
            verdict and for the `lift`, the total `gain` and the `cost` of exploring until then.

        Raises:
            RefusedError: If the baseline, the daily rate or the size of the rewards is not known,
                or if the horizon is above 1.
        """
        named = {"baseline": baseline, "baseline_dataset": baseline_dataset}
        return self._call("get_forecast", traffic=traffic, per_day=per_day, **named)

    @call
    def policy(
        self,
        *,
        step: int = 0,
        observations: Label | Sequence[Label] | None = None,
        draws: int | None = None,
        baseline: Label | None = None,
    ) -> Flow[types.Policy]:
        """Estimate how likely a new episode is to take each action at each observation.

        Args:
            step: The step of the episode.
            observations: Only these observations. By default, all.
            draws: The number of posterior draws. By default 200, or fewer if they are slow.
            baseline: The baseline action to assume, for an agent with `uses_baseline`.

        Raises:
            RefusedError: If the agent decides by features at horizon 1. Use `odds` instead.
        """
        query = {"step": step, "observations": observations, "draws": draws, "baseline": baseline}
        return cast(types.Policy, Answer((yield from self._call("get_policy", **query))))

    @call
    def odds(
        self,
        observation: Label | None = None,
        *,
        allowed: Iterable[Label] | None = None,
        features: types.Features | None = None,
        step: int = 0,
        previous_action: Label | None = None,
        previous_reward: float | None = None,
    ) -> Flow[types.ObservationPolicy]:
        """Return each action's probability and value for one context, and store nothing.

        The first four arguments are those of `decide`. After step 0, an agent also considers the
        `previous_action` and the `previous_reward`, which count as unknown if they are omitted.

        Raises:
            RefusedError: If the problem has no features. Use `policy` instead.
        """
        request = _request(None, step, observation, allowed, features, None, None)
        request |= {"previous_action": previous_action, "previous_reward": previous_reward}
        return self._call("get_odds", values.live_fields(request))

    @call
    def decisions(
        self, *, episode: Label | None = None, arm: types.ArmName | None = None
    ) -> Flow[list[types.AuditEntry]]:
        """Return the decision log, oldest first. For a long one, use `export_decisions`.

        Args:
            episode: Only the decisions of this episode.
            arm: Only the decisions of this arm.
        """
        return self._list("list_decisions", episode=episode, arm=arm)

    @call
    def export_decisions(self, file: FileName, *, arm: types.ArmName | None = None) -> Flow[Path]:
        """Save the decision log, and return the file's path.

        Args:
            file: A name that ends in `.csv`, `.ndjson` or `.parquet`.
            arm: Only the decisions of this arm.
        """
        query, format = values.query(arm=arm), decision_log_media_type(file)
        return self._transport.download("list_decisions", self._target, query, Path(file), format)

    @call
    def save(self, file: FileName) -> Flow[Path]:
        """Save the agent for `ctpsrl.Agent.load`, and return the file's path.

        Raises:
            RefusedError: If a service is still fitting the agent's model.
        """
        return self._transport.download("get_snapshot", self._target, {}, Path(file), "*/*")
