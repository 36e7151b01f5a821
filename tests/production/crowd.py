"""Concurrent callers who note every answer, and the check of their notes against the database."""

import itertools
import random
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import httpx

from tests.support import eventually
from tests.support.calls import OFFERS, assert_counts_equal_a_recount, ok

HORIZON = 2
# A doubled event would not show in a reward that is already 1, so a metric counts them.
METRICS = {"orders": {"min": 0, "max": 100, "goal": "max", "default": 0}}


@dataclass
class Note:
    """What a caller knows about one decision, reward, event or upload."""

    sent: object = None
    answers: list = field(default_factory=list)
    # Some attempt got no answer, or the answer that its outcome is unknown.
    in_doubt: bool = False


class Crowd:
    """Half the callers retry until they get an answer. The others give up at the first failure."""

    def __init__(self, problem, agent, urls, *, key=None, callers=6):
        self.problem, self.agent = problem, agent
        self.decisions, self.rewards, self.uploads = (defaultdict(Note) for _ in range(3))
        self.events, self.failures = defaultdict(Note), []
        ok(problem.put(metrics=METRICS))
        self.episodes_done = [0] * callers
        self._urls = urls
        self._http = httpx.Client(headers={"Authorization": f"Bearer {key}"} if key else {})
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(callers)

    def __enter__(self):
        self._callers = [self._pool.submit(self._call, i) for i in range(len(self.episodes_done))]
        self.go_on()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        self._http.close()
        for caller in self._callers:
            caller.result()

    def until(self, check):
        eventually(lambda: check() or any(c.done() and c.result() for c in self._callers))

    def go_on(self, episodes=2):
        """Waits until every caller has finished some more episodes."""
        before = list(self.episodes_done)
        self.until(lambda: all(self.episodes_done[i] >= n + episodes for i, n in enumerate(before)))

    def suffer(self, failures=12):
        goal = len(self.failures) + failures
        self.until(lambda: len(self.failures) >= goal)

    def _call(self, caller):
        chance, patient = random.Random(caller), caller % 2 == 0

        def send(note, path, body, **options):
            return self._send(note, patient, chance, path, json=body, **options)

        for number in itertools.count():
            if self._stop.is_set():
                return
            name = f"{caller}-{number}"
            self.episodes_done[caller] += self._episode(send, chance, name)
            if number % 8 == caller:
                count = self.uploads[name].sent = chance.randint(1, 1000)
                rows = [{"observation": "new", "action": "gift", "reward": 1, "count": count}]
                options = {"params": {"dataset": "logs"}, "headers": {"Idempotency-Key": name}}
                send(self.uploads[name], self.problem.path + "/logs", rows, **options)

    def _episode(self, send, chance, episode):
        seen = chance.choices(OFFERS["observations"], k=HORIZON + 1)
        for step in range(HORIZON):
            where = {"episode": episode, "step": step}
            outcome = {"reward": chance.randint(0, 1), "next_observation": seen[step + 1]}
            self.rewards[episode, step].sent = outcome["reward"]
            # The order follows the first step, and is sent again after the unit's next decision.
            order = {"unit": episode, "event": "order", "reward": 1, "metrics": {"orders": 1}}
            asked = where | {"observation": seen[step], "unit": episode}
            for note, path, body in [
                (self.decisions[episode, step], "/decisions", asked),
                (self.rewards[episode, step], "/transitions", [where | outcome]),
                (self.events[episode, 0], "/transitions", [order]),
            ]:
                # Now and then twice, as from a queue that delivers at least once.
                for _ in range(1 + (chance.random() < 0.2)):
                    if not send(note, self.agent.path + path, body):
                        return False
        return True

    def _send(self, note, patient, chance, path, **request):
        while True:
            try:
                response = self._http.post(chance.choice(self._urls) + path, timeout=60, **request)
            except httpx.ConnectError:
                failure = "not_connected"
            except httpx.TransportError:
                failure = "no_answer"
            else:
                if response.status_code != 503:
                    note.answers.append(ok(response))
                    return True
                assert response.headers["retry-after"].isdecimal()
                failure = response.json()["code"]
            note.in_doubt |= failure in ("no_answer", "outcome_unknown")
            self.failures.append(failure)
            if self._stop.wait(0.1) or not patient:
                return False

    def assert_nothing_lost(self, database_url):
        trail = {(entry["episode"], entry["step"]): entry for entry in self.agent.trail()}
        learned = {key: entry for key, entry in trail.items() if entry["learned_at"]}
        uploads = self.problem.everything("/uploads")
        _assert_exactly_once(self.decisions, trail, lambda answer: not answer["replayed"])
        ordered = [key for key, e in trail.items() for _ in range(int(e["metrics"]["orders"]))]
        for notes, stored in ((self.rewards, learned), (self.events, ordered)):
            _assert_exactly_once(
                notes, stored, lambda answer: answer["results"][0]["status"] == "recorded"
            )
        keys = [upload["idempotency_key"] for upload in uploads]
        _assert_exactly_once(self.uploads, keys, lambda answer: not answer["duplicate"])

        for key, entry in trail.items():
            assert all(told["action"] == entry["action"] for told in self.decisions[key].answers)
        raised = {key for key in ordered if not self.rewards[key].sent}
        for key, entry in learned.items():
            assert entry["learned_reward"] == self.rewards[key].sent + (key in raised)
        rows = sum(self.uploads[key].sent for key in keys)
        assert ok(self.problem.get("/datasets/logs"))["rows"] == rows
        assert self.agent.counts() == {
            "episodes": len({episode for episode, _ in trail}),
            "decisions": len(trail),
            "learned": len(learned),
            "pending": len(trail) - len(learned),
            "late": 0,
            "observed": 0,
            "corrected": len(raised),
        }
        agent_id = self.agent.stored_id(database_url)
        assert assert_counts_equal_a_recount(database_url, agent_id) == len(learned)


def _assert_exactly_once(notes, stored, says_new):
    times = Counter(iter(stored))
    assert times.keys() <= notes.keys()
    for key, note in notes.items():
        if note.answers:
            assert times[key] == 1, f"{key} was acknowledged, and is stored {times[key]} times"
            first_times = sum(map(says_new, note.answers))
            assert first_times == 1 or (first_times == 0 and note.in_doubt), (key, note)
        else:
            assert times[key] <= note.in_doubt, f"{key} was refused, and is stored"
