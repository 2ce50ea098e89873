# MOVED
from augenc.plugin.windows import covering_windows as covering_windows
from augenc.plugin.windows import inside as inside
from augenc.plugin.windows import room as room
from augenc.plugin.windows import window_at as window_at
