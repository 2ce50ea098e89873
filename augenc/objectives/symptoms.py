# MOVED
from augenc.training.diagnostics import ACCURACY as ACCURACY
from augenc.training.diagnostics import BLANKED as BLANKED
from augenc.training.diagnostics import RANK as RANK
from augenc.training.diagnostics import SHORTCUT as SHORTCUT
from augenc.training.diagnostics import USE as USE
from augenc.training.diagnostics import effective_rank as effective_rank
from augenc.training.diagnostics import head_on_features as head_on_features
from augenc.training.diagnostics import exact_head as best_informed
