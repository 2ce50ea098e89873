# MOVED
from augenc.setup.grouping import DATE as DATE
