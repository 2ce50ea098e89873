# MOVED
from augenc.evaluation.run_data import evaluation_config as evaluation_config
from augenc.evaluation.run_data import open_corpora as open_editions
