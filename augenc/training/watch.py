"""Read a run's metrics for signs that it is going wrong. No labels are needed."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from augenc.config.models import Config
from augenc.objectives.symptoms import ACCURACY, BLANKED, RANK, SHORTCUT, USE
from augenc.objectives.token_scores import EASY_ABOVE, SHORTCUT_ABOVE

Rows = Sequence[Mapping[str, float]]

READINGS = 5  # one batch is too noisy to judge by
RANK_BELOW = 2.0
USE_READINGS = 20  # telling a little use from none takes more
USE_BELOW = 0.1


def _levels(rows: Rows, count: int) -> dict[str, float]:
    """Each metric's mean over the last readings, if there are that many."""
    recent = rows[-count:]
    if len(recent) < count:
        return {}
    return {name: fmean(row.get(name, first) for row in recent) for name, first in recent[0].items()}


def alarms(rows: Rows) -> dict[str, str]:
    """For each metric whose last readings mean harm to the features, a message with the cause and what to do."""
    levels, found = _levels(rows, READINGS), {}
    is_easy = levels.get(ACCURACY, 1) > EASY_ABOVE  # older runs did not log it
    for name, level in levels.items():
        if name.startswith(SHORTCUT) and level > SHORTCUT_ABOVE and is_easy:
            token = name.removeprefix(SHORTCUT)
            found[name] = (
                f"The encoding of '{token}' has become a shortcut: by its parameters alone, the head pairs views of "
                f"unrelated samples (score {level:.2f}; 0 is chance, 1 is always), and the task has become easy. The "
                f"loss will look good while the features get worse. Set augmentations.{token}.encode = false. Or, "
                "under [objective.guards], keep noise on and lower bits; for whole numbers and categories, which get "
                "no noise, set token_dropout."
            )
        elif name == RANK and level < RANK_BELOW:
            found[name] = (
                f"The features have collapsed: their effective rank is {level:.1f}, so most samples look alike. "
                "Lower train.lr, weaken the augmentations, or check the views with `augenc preview`."
            )
    return found


def idle_encodings(rows: Rows, config: Config) -> list[str]:
    """A message for each encoding that does nothing at the end of a run. They do no harm, so they are no alarms."""
    found, levels = [], _levels(rows, USE_READINGS)
    for token in (choice.key for choice in config.augmentations if rows and choice.p != 0):
        if rows[-1].get(BLANKED + token):
            found.append(
                f"The guard blanked the token of '{token}', since it made the task too easy. The run went on "
                f"without it, so set augmentations.{token}.encode = false."
            )
        elif (level := levels.get(USE + token, 1)) < USE_BELOW:
            found.append(
                f"The head ignores the token of '{token}': a pair matches as well with another pair's (use "
                f"{level:.2f}; 0 is chance, 1 is always). Set augmentations.{token}.encode = false, or train for "
                "longer. If the plugin is yours, check that `relative` says how two views differ."
            )
    return found
