# MOVED
from augenc.views.step import FeatureLayer as FeatureLayer
from augenc.views.step import acting_on as acting_on
from augenc.views.step import points_for as points_for
