# MOVED
from augenc.plugin.windows import interpolate as interpolate
from augenc.plugin.windows import nearest_frames as nearest_frames
