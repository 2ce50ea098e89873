# MOVED
from augenc.fitting.monitor import knn_monitor as knn_monitor
