# MOVED
from augenc.objectives.shortcuts import EASY_ABOVE as EASY_ABOVE
from augenc.objectives.shortcuts import SHORTCUT_ABOVE as SHORTCUT_ABOVE
from augenc.objectives.shortcuts import Predict as Predict
from augenc.objectives.shortcuts import pair_accuracy as pair_accuracy
from augenc.objectives.shortcuts import probing as probing
from augenc.objectives.shortcuts import rolled as rolled
from augenc.objectives.shortcuts import shortcut_scores as shortcut_scores
from augenc.objectives.shortcuts import token_use as token_use
