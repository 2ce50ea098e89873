# MOVED
from augenc.training.gradients import Stopwatch as Stopwatch
