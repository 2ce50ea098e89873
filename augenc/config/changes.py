# MOVED
from augenc.config.resolve import FREE_KEYS as FREE_KEYS
from augenc.config.resolve import changed_keys as changed_keys
from augenc.config.resolve import flatten as flatten
from augenc.config.resolve import with_current_defaults as as_of_today
