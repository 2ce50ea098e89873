# MOVED
from augenc.setup.layouts import NotFound as NotFound
from augenc.setup.layouts import locate as locate
