# MOVED
from augenc.setup.layouts import shared_levels as shared_levels
from augenc.setup.layouts import without_splits as without_splits
