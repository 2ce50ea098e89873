"""The plugin contract, discovery and stock parts."""

import lazy_loader

# These two are public as `augenc.embedders` and `augenc.fusion`.
__getattr__, _, _ = lazy_loader.attach(__name__, submodules={"embedders", "fusion"})
