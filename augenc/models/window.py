# MOVED
from augenc.data.speed import Window as Window
