# MOVED
from augenc.plugin.augmentation import STAGES as STAGES
from augenc.plugin.augmentation import Augmentation as Augmentation
from augenc.plugin.augmentation import FeaturePoint as FeaturePoint
from augenc.plugin.augmentation import Kind as Kind
from augenc.plugin.augmentation import Params as Params
from augenc.plugin.augmentation import Shape as Shape
from augenc.plugin.augmentation import kind_of as kind_of
from augenc.plugin.augmentation import stage_points as stage_points
