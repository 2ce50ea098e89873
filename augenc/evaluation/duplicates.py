# SHIM
from functools import partial

from augenc.data.target import Classes
from augenc.evaluation import copies


class CopyFinder(copies.CopyFinder):
    def __init__(self, spec, cache=None, data=None):
        self.spec, self.target, self._sketched = spec, Classes(()), partial(copies._sketches, spec=spec)
