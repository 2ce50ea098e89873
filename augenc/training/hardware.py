# MOVED
from augenc.devices import DTYPES as DTYPES
from augenc.devices import TENSOR_CORES as TENSOR_CORES
from augenc.devices import choose_device as choose_device
from augenc.devices import choose_precision as choose_precision
from augenc.devices import device_name as device_name
from augenc.devices import tuned_convolutions as tuned_convolutions
