"""Each stage, and each whole method, as a PTransform for your own pipeline."""

import lazy_loader

# Loaded on first use, so that no job waits for the libraries of another. The stub lists them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
