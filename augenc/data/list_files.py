# MOVED
from augenc.setup.lists import listed_path as resolve  # noqa: F401
from augenc.setup.lists import sibling_lists as sibling_lists
