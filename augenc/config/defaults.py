# MOVED
from augenc.migrations import keeping_earlier_defaults as keeping_earlier_defaults
from augenc.migrations import ChangedDefault as ChangedDefault
