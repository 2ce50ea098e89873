# MOVED
from augenc.models.encoder import make_encoder as make_encoder
