# MOVED
from augenc.objectives.shortcuts import NEWEST_SHARE as NEWEST_SHARE
from augenc.objectives.shortcuts import TEMPERATURE as TEMPERATURE
from augenc.objectives.shortcuts import SideHead as SideHead
from augenc.objectives.shortcuts import noisy_encodings as noisy_encodings
from augenc.objectives.shortcuts import is_guard_state as is_verdict
