"""Turn xarray time series into shuffled training shards.

The names in `__init__.pyi`, and those of `shardmill.transforms`, are public; all else is private.
They load on first use, so that reading a dataset imports neither TensorFlow nor Beam.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
