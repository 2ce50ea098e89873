# MOVED
from augenc.training.diagnostics import RANK_BELOW as RANK_BELOW
from augenc.training.diagnostics import READINGS as READINGS
from augenc.training.diagnostics import USE_BELOW as USE_BELOW
from augenc.training.diagnostics import USE_READINGS as USE_READINGS
from augenc.training.diagnostics import alarms as alarms
from augenc.training.diagnostics import idle_encodings as idle_encodings
