"""The search of `select`: which candidates to try, given the scores so far."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

from augenc.experiments.states import ENCODED, IGNORED, LEFT_OUT, States

WARNING_HANDICAP = 0.02  # a run with a warning tends to get worse, but a clear lead in the score outweighs that


@dataclass(frozen=True)
class Grid:
    """Every combination of states."""

    start: States  # the config's, of all its augmentations
    options: Mapping[str, Sequence[str]]  # of those to decide on
    needs_one: bool  # whether it is ruled out to leave out all

    def allows(self, states: States) -> bool:
        return not self.needs_one or any(state != LEFT_OUT for state in states.values())

    @property
    def size(self) -> int:
        fewest = {**self.start, **{key: LEFT_OUT for key, states in self.options.items() if LEFT_OUT in states}}
        return prod(map(len, self.options.values())) - (fewest != self.start and not self.allows(fewest))

    @property
    def most_candidates(self) -> int:
        """The config, each single change, and two more per further augmentation: 4n - 1 for n with three states."""
        single = sum(len(states) - 1 for states in self.options.values())
        return min(self.size, 1 + single + 2 * max(0, len(self.options) - 1))


@dataclass(frozen=True)
class Candidate:
    states: States
    score: float
    warnings: Sequence[str]


Judge = Callable[[Sequence[States]], Sequence[Candidate]]


def search(grid: Grid, judge: Judge, by_score: bool = True) -> list[Candidate]:
    """All that were tried, the winner first. Without `by_score`, it only looks for a way out of warnings."""
    progress = _Search(grid, judge, by_score)
    progress.change_each()
    progress.change_together(LEFT_OUT, among=(IGNORED, ENCODED))
    progress.change_together(ENCODED, among=(IGNORED,))
    progress.look_again()
    return progress.ranking()


class _Search:
    def __init__(self, grid: Grid, judge: Judge, by_score: bool) -> None:
        self.grid, self.judge, self.by_score = grid, judge, by_score
        self.tried = list(judge([grid.start]))
        self.scores: dict[tuple[str, str], float] = {}  # by id and state, from when that id had its turn

    def ranking(self) -> list[Candidate]:
        """The sort is stable, so a change must win to be taken."""
        return sorted(self.tried, key=lambda each: WARNING_HANDICAP * len(each.warnings) - each.score * self.by_score)

    @property
    def best(self) -> Candidate:
        return self.ranking()[0]

    def change_each(self) -> None:
        """One augmentation after another, from the best so far. One that a warning names goes first."""
        warnings = " ".join(self.best.warnings)
        for key in sorted(self.grid.options, key=lambda key: f"'{key}'" not in warnings):
            rivals = [{**self.best.states, key: state} for state in self.grid.options[key]]
            self._try(rivals)
            self.scores |= {(key, each.states[key]): each.score for each in self.tried if each.states in rivals}

    def change_together(self, state: str, among: Sequence[str]) -> None:
        """The two that lost least by this change alone, then the three, and so on.

        Two augmentations that destroy the same information hide each other: nothing is gained while one is left.
        """
        best = self.best.states
        keys = [key for key, states in self.grid.options.items() if state in states and best[key] in among]
        keys.sort(key=lambda key: self._loss(key, state))
        keys = keys[: max(2, len(self.grid.options) - 1)]  # which saves a candidate for `look_again`
        self._try([{**best, **dict.fromkeys(keys[:count], state)} for count in range(2, len(keys) + 1)])

    def look_again(self) -> None:
        """Spend what is left on single changes to the best, the closest calls first."""
        while True:
            changes = [(key, state) for key, states in self.grid.options.items() for state in states]
            changes.sort(key=lambda change: self._loss(*change))
            if not self._try([{**self.best.states, key: state} for key, state in changes], most=1):
                return

    def _loss(self, key: str, state: str) -> float:
        """How far `state` was behind the one that the best has now."""
        return self.scores.get((key, self.best.states[key]), 0.0) - self.scores.get((key, state), 0.0)

    def _try(self, wanted: Sequence[States], most: int | None = None) -> bool:
        """Whether any was new, and within the budget."""
        if not (self.by_score or self.best.warnings):
            return False
        known = [each.states for each in self.tried]
        new = [states for states in wanted if states not in known and self.grid.allows(states)][:most]
        if new := new[: self.grid.most_candidates - len(known)]:
            self.tried += self.judge(new)
        return bool(new)
