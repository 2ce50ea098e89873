# MOVED
from augenc.tensor_files import Tensors as Tensors
from augenc.tensor_files import below as below
from augenc.tensor_files import write_tensors as write_tensors
from augenc.tensor_files import read_tensors as read_tensors
from augenc.tensor_files import load_weights as load_weights
