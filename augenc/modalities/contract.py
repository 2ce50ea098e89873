# SHIM
from augenc.data.inputs import open_source
from augenc.data.speed import seconds_spanned
from augenc.modalities.inputs import Inputs as Inputs
from augenc.modalities.inputs import as_inputs
from augenc.plugin.component import BesidePretrained as BesidePretrained
from augenc.plugin.component import Modality as Modality
from augenc.plugin.component import Recipe as Recipe

Modality.open_inputs = lambda self, paths, spec, data: as_inputs(open_source(paths, spec, data).read(spec), spec)
Modality.sweep = lambda self, paths, spec, data, sweep: open_source(paths, spec, data).sweep(spec, sweep)
Modality.seconds_spanned = lambda self, samples: seconds_spanned(samples)
Modality.open_items = Modality.read
