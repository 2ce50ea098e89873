# MOVED
from augenc.objectives.objective import Teacher as Teacher
