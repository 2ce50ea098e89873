# MOVED
from augenc.data.splits import EACH_SUBJECT as EACH_SUBJECT
from augenc.data.splits import SPLIT_KEYS as SPLIT_KEYS
from augenc.data.splits import SplitOptions as SplitOptions
from augenc.data.splits import split_options as split_options
from augenc.setup.names import PathPattern as PathPattern
