# MOVED
from augenc.data.readers import SOURCE_MARGIN as SOURCE_MARGIN
