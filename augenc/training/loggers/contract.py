# MOVED
from augenc.training.metrics_log import Logger as Logger
