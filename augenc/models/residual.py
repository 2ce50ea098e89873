# MOVED
from augenc.models.backbone import Residual as Residual
from augenc.models.backbone import residual_points as residual_points
