# MOVED
from augenc.fitting.familiarity import Familiarity as Familiarity
from augenc.fitting.familiarity import TrainingSummary as TrainingSummary
from augenc.fitting.familiarity import encode_with_levels as encode_with_levels
from augenc.fitting.familiarity import summarize as summarize
from augenc.fitting.familiarity import summary_of_normalization as summary_of_normalization
from augenc.fitting.familiarity import warn_of_unfamiliar as warn_of_unfamiliar
