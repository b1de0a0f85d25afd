"""Release sensitive tables safely: differentially private synthetic data on Apache Beam."""

import lazy_loader

__version__ = "0.1.0"
# Loaded on first use, so that `dpbeam --help` imports nothing heavy. The stub lists the names.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name not in ("castle", "privacyhistos", "transforms")]
