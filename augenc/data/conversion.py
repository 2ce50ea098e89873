# MOVED
from augenc.data.memory import as_sample as as_sample
