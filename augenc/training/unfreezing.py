# MOVED
from augenc.training.optimizers import block_rates as block_rates
from augenc.training.optimizers import freeze_below as freeze_below
