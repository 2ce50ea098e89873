# MOVED
from augenc.config.schema import list_plugins as list_plugins
from augenc.config.schema import option_rows as option_rows
from augenc.config.schema import summary as summary
