# MOVED
from augenc.data.opening import require_classes as require_classes
