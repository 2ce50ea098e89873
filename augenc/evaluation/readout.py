# SHIM
from augenc.evaluation.probes import DECAYS, right_answers
from augenc.fitting.features import ReadOut as ReadOut
from augenc.fitting.features import to_extract as to_extract


def right_with(readout, folds, classes):
    read = [((readout(fit), known), (readout(held), wanted)) for (fit, known), (held, wanted) in folds]
    return max(right_answers(read, classes, DECAYS, "squares").values())
