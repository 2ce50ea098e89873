# MOVED
import sys

from augenc.plugin.registry import register as register
from augenc.plugin.registry import registered as registered

sys.modules[__name__] = sys.modules["augenc.plugin.registry"]  # SHIM: the tests patch `_registered`
