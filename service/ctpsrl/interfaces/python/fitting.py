"""An agent's model of its features, fitted in this thread whenever that is due."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

from ctpsrl.agent.feature_model import FittedModel, fit
from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.logged_cases import StoredRows
from ctpsrl.agent.outcome_weights import OutcomeWeights
from ctpsrl.agent.records import Decision
from ctpsrl.interfaces.python.catalog import Catalog, HeldDataset
from ctpsrl.learners.change_detection import ChangeDetectors
from ctpsrl.learners.linear.cases import Log


class KeptOutcomes:
    """The journal's learned decisions, by their numbers."""

    def __init__(self, journal: Journal) -> None:
        numbered = {d.learned_number: d for d in journal.decisions.values() if d.learned_number}
        self._by_number = dict(sorted(numbered.items()))

    def add(self, learned: Sequence[Decision]) -> None:
        self._by_number.update((d.learned_number, d) for d in learned if d.learned_number)

    def first(self) -> int | None:
        return next(iter(self._by_number), None)

    def among(self, numbers: range) -> Sequence[Decision]:
        return [self._by_number[number] for number in numbers if number in self._by_number]


class Fitter:
    """The caller holds the catalog's lock."""

    def __init__(
        self,
        catalog: Catalog,
        journal: Journal,
        watches: ChangeDetectors,
        saved: FittedModel | None = None,
    ) -> None:
        self._catalog, self._journal, self._watches = catalog, journal, watches
        self.outcomes = KeptOutcomes(journal)
        self._fitted = FittedModel.starting(catalog.problem)
        if saved is not None:
            # A saved agent has its datasets' counts, but not their lines to fit to again.
            next_fit = None if self._datasets() else saved.progress.next_fit
            progress = replace(saved.progress, logs=self._fingerprint(), next_fit=next_fit)
            self._fitted = FittedModel(saved.learner, progress, saved.safe)

    def _datasets(self) -> list[HeldDataset]:
        names = self._journal.settings.datasets
        held = self._catalog.datasets.values()
        return [each for each in held if each.parts and (names is None or each.name in names)]

    def _fingerprint(self) -> str:
        return repr(
            [*(each.state for each in self._datasets()), *self._catalog.problem.constraints]
        )

    def current(self) -> FittedModel:
        problem, learned = self._catalog.problem, self._journal.counters.learned
        progress, fingerprint = self._fitted.fitted_as, self._fingerprint()
        settings = self._journal.settings
        work = progress.due(problem, settings, fingerprint, learned, self.outcomes)
        if work == "fit":
            self._fitted = fit(
                problem, self._logs(), fingerprint, self.outcomes, learned, progress, self._memory()
            )
        elif work == "tune":
            self._fitted = self._fitted.tuned()
        if self._fitted.fitted_as.confidence != settings.confidence:
            division = self._catalog.division(settings.datasets, ())
            self._fitted = self._fitted.with_safe_policy(division, settings.confidence)
        return self._fitted

    def _memory(self) -> OutcomeWeights:
        return OutcomeWeights.of(
            self._journal.settings, self._journal.counters, self._watches.changes()
        )

    def learn(self, changes: JournalChanges) -> None:
        problem, memory = self._catalog.problem, self._memory()
        self.outcomes.add(changes.learned)
        self._fitted.add(problem, changes.learned, self._journal.counters.learned, memory)
        self._fitted.correct(problem, [each for each, _ in changes.corrected.values()], memory)

    def _logs(self) -> list[Log]:
        datasets, problem = self._datasets(), self._catalog.problem
        if lacking := [each.name for each in datasets if not each.has_lines]:
            warnings.warn(
                f"The agent is fitted anew without the lines of {', '.join(lacking)}: a saved "
                "agent has only their counts. Upload those logs again.",
                stacklevel=2,
            )
        return [
            Log(each.name, StoredRows(self._catalog.chunks(each.name), problem), each.confounded)
            for each in datasets
        ]
