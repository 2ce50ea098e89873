# MOVED
from augenc.config.models import Model as Model
from augenc.config.models import validate as validate
