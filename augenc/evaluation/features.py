# MOVED
from augenc.fitting.features import WORKERS as WORKERS
from augenc.fitting.features import center_views as center_views
from augenc.fitting.features import encode_at as encode_at
from augenc.fitting.features import encode_pooled as encode_pooled
from augenc.fitting.features import encode_windows as encode_windows
from augenc.fitting.features import measure_data as measure_data
