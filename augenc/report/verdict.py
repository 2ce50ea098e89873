# MOVED
from augenc.evaluation.verdict import Bar as Bar
from augenc.evaluation.verdict import Verdict as Verdict
from augenc.evaluation.verdict import verdict_between as verdict_between
from augenc.evaluation.verdict import verdict_on as verdict_on
