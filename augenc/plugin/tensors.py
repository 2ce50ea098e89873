# MOVED
from augenc.plugin.augmentation import log_uniform as log_uniform
from augenc.plugin.augmentation import per_frame as per_frame
from augenc.plugin.augmentation import per_sample as per_sample
from augenc.plugin.augmentation import uniform as uniform
