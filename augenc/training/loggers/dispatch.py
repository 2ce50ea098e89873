# MOVED
from augenc.training.metrics_log import Log as Log
from augenc.training.metrics_log import require_loggers as require_loggers
