# MOVED
from augenc.views.fused import Pass as Pass
from augenc.views.fused import plan_passes as plan_passes
