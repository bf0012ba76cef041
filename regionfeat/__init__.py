"""Bottom-up region features, scene graphs and attention heads.

`__init__.pyi` lists the public names. Each is imported when first used, so reading a store loads no torch or Beam.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
