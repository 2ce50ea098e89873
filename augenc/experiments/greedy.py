"""Which combinations of left out, ignored and encoded `augenc select` tries: a greedy search through their grid."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from augenc.config.states import State, States
from augenc.evaluation.results import Result

# Off a candidate's score. A run with a warning tends to get worse, and a change that gains less than this is noise.
PER_WARNING, PER_CHANGE = 0.02, 0.005


@dataclass(frozen=True)
class Grid:
    """Every combination of states."""

    start: States  # the config's, of all its augmentations
    options: Mapping[str, Sequence[State]]  # of the augmentations to decide on
    needs_one: bool  # whether it is ruled out to leave out all

    def allows(self, states: States) -> bool:
        return not self.needs_one or any(state != State.LEFT_OUT for state in states.values())

    @property
    def size(self) -> int:
        fewest = {**self.start, **{key: State.LEFT_OUT for key, own in self.options.items() if State.LEFT_OUT in own}}
        return math.prod(map(len, self.options.values())) - (fewest != self.start and not self.allows(fewest))

    @property
    def most_candidates(self) -> int:
        """The config, each single change, and three more per further augmentation: 5n - 2 for n with three states."""
        single = sum(len(states) - 1 for states in self.options.values())
        return min(self.size, 1 + single + 3 * max(0, len(self.options) - 1))


@dataclass(frozen=True)
class Tried:
    states: States
    score: float
    warnings: Sequence[str]
    result: Result = field(default_factory=dict)


def search(grid: Grid, judge: Callable[[Sequence[States]], Sequence[Tried]], by_score: bool = True) -> list[Tried]:
    """The candidates that `judge` trained and scored, best first. Without `by_score`, only warnings count."""
    ranking = list(judge([grid.start]))
    scores: dict[tuple[str, State], float] = {}  # by id and state, from when that id had its turn

    def demerit(each: Tried) -> float:
        changes = sum(state != grid.start[key] for key, state in each.states.items())
        return PER_WARNING * len(each.warnings) + by_score * (PER_CHANGE * changes - each.score)

    def attempt(wanted: Sequence[States]) -> None:
        known = [each.states for each in ranking]
        new = [states for states in wanted if states not in known and grid.allows(states)]
        new = new[: grid.most_candidates - len(known)]
        if new and (by_score or ranking[0].warnings):
            ranking.extend(judge(new))
            ranking.sort(key=demerit)  # stable, so a change must win to be taken

    warnings = " ".join(ranking[0].warnings)
    for key in sorted(grid.options, key=lambda key: f"'{key}'" not in warnings):
        attempt(others := [{**ranking[0].states, key: state} for state in grid.options[key]])
        scores |= {(key, each.states[key]): each.score for each in ranking if each.states in others}

    # Two augmentations that destroy the same information hide each other: nothing is gained while one is left.
    for state in (State.LEFT_OUT, State.ENCODED):
        best = ranking[0].states
        losses = {
            key: scores.get((key, best[key]), 0) - scores.get((key, state), 0)
            for key, states in grid.options.items()
            if state in states and best[key] not in (state, State.LEFT_OUT)
        }
        keys = sorted(losses, key=losses.__getitem__)
        attempt([{**best, **dict.fromkeys(keys[:count], state)} for count in range(2, len(keys) + 1)])
        if len(moved := [key for key in keys if ranking[0].states[key] == state]) > 2:  # some may only have come along
            for key in moved:
                attempt([{**ranking[0].states, key: best[key]}])
    return ranking
