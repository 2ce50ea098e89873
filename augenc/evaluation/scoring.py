# SHIM
from augenc.evaluation.results import Results as Results
from augenc.evaluation.runner import score_divisions


def score(protocol, tasks, divisions, facts):
    return score_divisions(protocol, tasks[0], divisions) | facts
