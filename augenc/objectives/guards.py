# MOVED
from augenc.objectives.losses import NOISY_KINDS as NOISY_KINDS
from augenc.objectives.losses import Guards as Guards
