"""Seeded scenarios that between them use every kind of agent and log of version 0.2.0.

A scenario takes a `Problem` of either the client or the library. `begin` uploads logs and serves
traffic, `read_stored` and `analyse` only read, and `resume` and `write_again` write more. The data
comes from `random.Random.random`, whose sequence is the same in every version of Python.
"""

import time
from random import Random

ACTIONS = ["none", "coupon", "gift"]
LABELS = ["new", "déjà vu"]
COUNTRIES = ["FR", "DE", "New Zealand"]
FEATURES = {"age": "number", "country": "category"}
BINARY = {"values": [0, 1]}
OPEN_EPISODES = ["open-0", "open-1", "open-2"]


def choice(random, options):
    return options[int(random.random() * len(options))]


def wait_for_fit(agent):
    """Wait for the background fit, since seeded actions depend on which model is in use."""
    while agent.get()["fitting"]:
        time.sleep(0.02)


class Scenario:
    """A bandit with a confounded and a randomised log. Subclasses change parts of it."""

    horizon = 1
    logged_episodes = 400
    episodes = 40
    later_episodes = 25

    def declaration(self):
        return {
            "observations": LABELS,
            "actions": ACTIONS,
            "horizon": self.horizon,
            "reward": BINARY,
        }

    def settings(self):
        return {"seed": 7}

    def context(self, random):
        """Draw what is known before a decision, as arguments of `Episode.decide`."""
        return {"observation": choice(random, LABELS)}

    def request(self, random, context):
        """Return the other arguments of `Episode.decide`."""
        return {"allowed": ACTIONS[1:]} if random.random() < 0.2 else {}

    def best_action(self, context):
        return "coupon" if context["observation"] == "new" else "gift"

    def reward(self, random, context, action):
        return int(random.random() < (0.65 if action == self.best_action(context) else 0.3))

    def log(self, name, habit):
        """Make the rows of a policy that takes the best action at least `habit` of the time."""
        random, rows = Random(name), []
        for number in range(self.logged_episodes):
            for step in range(self.horizon):
                context = self.context(random)
                best = self.best_action(context)
                action = best if random.random() < habit else choice(random, ACTIONS)
                row = {"episode": f"{name}-{number}", "step": step, "action": action}
                row |= {"observation": context["observation"], **context.get("features", {})}
                rows.append(row | {"reward": self.reward(random, context, action)})
        return rows

    def upload(self, problem):
        problem.upload(self.log("staff", 0.6), dataset="staff")
        problem.upload(self.log("trial", 0), dataset="trial")
        problem.put_dataset("trial", confounded=False)

    def before_call(self, agent):
        """Prepare for a decision or an outcome."""

    def play(self, agent, name, *, leave_open=False):
        """Serve one episode, replaying any of its steps that were decided before."""
        random, episode, decisions = Random(name), agent.episode(name), []
        context = self.context(random)
        for step in range(self.horizon):
            self.before_call(agent)
            decisions.append(episode.decide(**context, **self.request(random, context)))
            if leave_open and step == self.horizon // 2:
                break
            reward = self.reward(random, context, decisions[-1]["action"])
            context = self.context(random)
            self.before_call(agent)
            if step == self.horizon - 1:
                episode.record(reward)
            else:
                features = context.get("features")
                episode.record(reward, context["observation"], next_features=features)
        return decisions

    def serve(self, agent):
        for number in range(self.episodes):
            self.play(agent, f"e{number}")

    def begin(self, problem):
        """Fill a declared problem, and return its agent with some episodes left open."""
        self.upload(problem)
        agent = problem.agent("live")
        agent.put(**self.settings())
        wait_for_fit(agent)
        self.serve(agent)
        for name in OPEN_EPISODES:
            self.play(agent, name, leave_open=True)
        return agent

    def read_stored(self, problem, agent):
        """Return the stored facts, which no later release may change."""
        wait_for_fit(agent)
        return {
            "problem": problem.get(),
            "datasets": problem.datasets(),
            "uploads": problem.uploads(),
            "agent": agent.get(),
            "decisions": agent.decisions(),
            "lift": {key: agent.lift()[key] for key in ("arms", "traffic_history")},
        }

    def analyse(self, problem, agent):
        """Return the figures that are computed from the stored facts."""
        return {
            "bounds": problem.bounds(),
            "report": problem.report(),
            "comparison": problem.compare("coupon", {"dataset": "staff"}),
            "policy": self.policy(agent),
        }

    def policy(self, agent):
        return agent.policy(draws=50)

    def resume(self, agent):
        """Finish the open episodes and serve new ones. Return a line for each decision."""
        names = [*OPEN_EPISODES, *(f"later-{number}" for number in range(self.later_episodes))]
        fields = "episode", "step", "action", "replayed", "arm", "recommended", "probability"
        decisions = [each for name in names for each in self.play(agent, name)]
        return {
            "decisions": [[each[field] for field in fields] for each in decisions],
            "agent": agent.get(),
        }

    def write_again(self, problem, agent):
        """Change what was stored before, which needs all of it and not only its totals."""
        corrected = agent.record([{"episode": "open-0", "step": 0, "reward": 0, "correction": 1}])
        problem.withdraw(problem.uploads(dataset="trial")[0]["upload"])
        problem.upload(self.log("next month", 0.3)[:300], dataset="staff")
        # An erased episode's new name is random, and decides whether segments hold it out.
        bounds = problem.bounds()["items"]
        erased = problem.erase(episodes=["e1", "staff-1"])
        wait_for_fit(agent)
        return {
            "corrected": corrected,
            "erased": erased,
            "datasets": problem.datasets(),
            "bounds": bounds,
            "decisions": self.play(agent, "last"),
        }


class Episodes(Scenario):
    """Three steps, costs in a range, and the constraints that a problem can declare."""

    horizon = 3
    episodes = 20
    later_episodes = 10

    def declaration(self):
        return super().declaration() | {
            "observations": [*LABELS, "guest"],
            "reward": {"min": -1, "max": 9.5},
            "goal": "min",
            "returns": {"min": -2, "max": 25},
            "available": {"guest": ["coupon"]},
        }

    def reward(self, random, context, action):
        return round(random.random() * (3 if action == self.best_action(context) else 8), 2)

    def analyse(self, problem, agent):
        policy = {"new": "coupon", "déjà vu": "gift", "guest": "coupon"}
        return super().analyse(problem, agent) | {"evaluation": problem.evaluate(policy)}


class Gamma(Scenario):
    """A declared limit on hidden bias, and every kind of policy that can be compared."""

    def upload(self, problem):
        super().upload(problem)
        problem.put_dataset("staff", gamma=1.5)

    def analyse(self, problem, agent):
        targeted = {"actions": {"new": "coupon", "déjà vu": "gift"}}
        mixed = {"shares": {"none": 0.7, "gift": 0.3}}
        return super().analyse(problem, agent) | {
            "other gamma": problem.bounds(datasets="staff", gamma=3, confidence=0.8),
            "targeted": problem.compare(targeted, mixed, datasets="staff", gamma=1.2),
            "sequential": problem.compare(targeted, "none", datasets="trial", sequential=True),
        }


class Propensities(Scenario):
    """Logs that state the probability of each action, which depended on something unrecorded."""

    def log(self, name, habit):
        random, rows = Random(name), []
        for _ in range(self.logged_episodes):
            context, is_keen = self.context(random), random.random() < 0.5
            options = [*ACTIONS, *["coupon" if is_keen else "none"] * 2]
            action = choice(random, options)
            reward = self.reward(random, context, action) if is_keen else 0
            propensity = options.count(action) / len(options)
            rows.append(context | {"action": action, "reward": reward, "propensity": propensity})
        return rows

    def analyse(self, problem, agent):
        return super().analyse(problem, agent) | {
            "weighted": problem.compare("gift", "none", datasets="trial"),
            "with gamma": problem.bounds(datasets="staff", gamma=2),
        }


class Features(Scenario):
    """Features at horizon 1. The model is fitted again after 32 live outcomes."""

    logged_episodes = 700

    def declaration(self):
        return super().declaration() | {"observations": ["new"], "features": FEATURES}

    def context(self, random):
        age = None if random.random() < 0.05 else 18 + int(60 * random.random())
        features = {"age": age, "country": choice(random, COUNTRIES)}
        return {"observation": "new", "features": features}

    def best_action(self, context):
        return "coupon" if (context["features"]["age"] or 99) < 45 else "gift"

    def play(self, agent, name, **options):
        decisions = super().play(agent, name, **options)
        wait_for_fit(agent)
        return decisions

    def policy(self, agent):
        return [agent.odds(features={"age": age, "country": "FR"}) for age in (25, 70)]

    def analyse(self, problem, agent):
        contexts = [{"features": {"age": age, "country": "DE"}} for age in (25, 70, None)]
        return super().analyse(problem, agent) | {"segments": problem.segments(contexts)}


class Segments(Features):
    """Features above horizon 1. In 0.2.0, the agent froze its segments before the last log."""

    horizon = 3
    logged_episodes = 500
    episodes = 20
    later_episodes = 10

    def before_call(self, agent):
        # A fit can become due within an episode, and the service would then race with the calls.
        wait_for_fit(agent)

    def serve(self, agent):
        super().serve(agent)
        assert len({each["segment"] for each in agent.decisions()}) > 1

    def read_stored(self, problem, agent):
        """Leave out what named the frozen segments, or the bounds on them."""
        stored = super().read_stored(problem, agent)
        del stored["agent"]["bounds_version"], stored["agent"]["released"]
        for each in stored["decisions"]:
            del each["segment"]
            each["learned_next_observation"] = bool(each["learned_next_observation"])
        version = stored["decisions"][0]["bounds_version"]
        if stored["uploads"]:
            bounds = problem.bounds(version=version)["items"]
            stored["rules"] = sorted({each["observation"] for each in bounds})
        return stored

    def begin(self, problem):
        agent = super().begin(problem)
        younger = [row | {"age": row["age"] and row["age"] - 15} for row in self.log("late", 0.9)]
        problem.upload(younger, dataset="staff")
        wait_for_fit(agent)
        return agent


class Baseline(Scenario):
    """An agent that learns from the action that the staff would have taken."""

    def settings(self):
        return {"seed": 7, "uses_baseline": True, "baseline_dataset": "staff"}

    def request(self, random, context):
        follows_habit = random.random() < 0.6
        return {"baseline": self.best_action(context) if follows_habit else choice(random, ACTIONS)}

    def policy(self, agent):
        return agent.policy(draws=50, baseline="gift")


class Launch(Scenario):
    """A ramp with units, an override, corrections, a widened reward range and an erasure."""

    episodes = 90

    def declaration(self):
        return super().declaration() | {"reward": {"min": 0, "max": 10}}

    def settings(self):
        return {"seed": 7, "traffic": 0, "default_action": "none", "min_probability": 0.05}

    def request(self, random, context):
        return {"unit": f"customer-{int(40 * random.random())}"}

    def reward(self, random, context, action):
        return super().reward(random, context, action) * round(5 + 5 * random.random(), 2)

    def serve(self, agent):
        for number in range(self.episodes):
            if traffic := {10: 0.3, 40: 0.6}.get(number):
                agent.put(traffic=traffic, halt_on_harm=True)
            self.play(agent, f"e{number}")

    def begin(self, problem):
        agent = super().begin(problem)
        agent.decide("new", episode="overridden", unit="customer-1", baseline="gift")
        agent.record([{"episode": "overridden", "reward": 2, "action": "coupon"}])
        agent.decide("new", episode="by-unit", unit="buyer")
        agent.record([{"unit": "buyer", "event": "order-1", "reward": 4}])
        problem.put(reward={"min": 0, "max": 20})
        agent.record([{"episode": f"e{n}", "reward": 15, "correction": 2} for n in range(50, 56)])
        agent.decide("new", episode="forgotten", unit="leaver")
        erased = problem.erase(units=["leaver"], episodes=["e60", "staff-3"])
        assert (erased["decisions"], erased["lines"]) == (2, 1)
        return agent

    def analyse(self, problem, agent):
        return super().analyse(problem, agent) | {"lift": agent.lift()}

    def resume(self, agent):
        return super().resume(agent) | {"lift": agent.lift()}

    def write_again(self, problem, agent):
        outcomes = [
            {"unit": "buyer", "event": "order-1", "reward": 4},
            {"episode": "e50", "reward": 1, "correction": 1},
            {"episode": "e51", "reward": 0, "correction": 3},
        ]
        statuses = [each["status"] for each in agent.record(outcomes)]
        assert statuses == ["duplicate", "duplicate", "recorded"]
        assert problem.erase(units="leaver")["decisions"] == 0
        return super().write_again(problem, agent)


class Change(Scenario):
    """Rewards that collapse, which the change detector notices, and a retired action."""

    def serve(self, agent):
        for batch in range(20):
            names = [f"b{batch}-{number}" for number in range(20)]
            request = {"observation": "new", "allowed": ["coupon"]}
            agent.decide_batch([request | {"episode": name} for name in names])
            paid = [int(batch < 12 and number % 5 > 0) for number in range(20)]
            agent.record([{"episode": e, "reward": r} for e, r in zip(names, paid, strict=True)])
        assert agent.get()["changes"]
        agent.put(retired=["none"])


SCENARIOS = {
    kind.__name__.lower(): kind()
    for kind in (Episodes, Gamma, Propensities, Features, Segments, Baseline, Launch, Change)
}
