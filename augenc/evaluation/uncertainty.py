# MOVED
from augenc.data.uncertainty import ABOVE_CHANCE_KEYS as ABOVE_CHANCE_KEYS
from augenc.data.uncertainty import CHANCE_KEYS as CHANCE_KEYS
from augenc.data.uncertainty import INTERVAL_KEYS as INTERVAL_KEYS
from augenc.data.uncertainty import t_quantile as t_quantile
