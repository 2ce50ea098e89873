# MOVED
from augenc.evaluation.verdict import notes_on as notes_on
from augenc.evaluation.verdict import scored_on as scored_on
