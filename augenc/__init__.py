"""Self-supervised pre-training with composable augmentation encodings.

The public names are those imported in `__init__.pyi`. Each loads on first use, so that `augenc --help` does not wait
for torch.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
