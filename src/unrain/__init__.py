"""Remove rain streaks from camera RAW photos. `docs/library.md` is the guide."""

import lazy_loader

__version__ = "0.1.0"
# The names in `__init__.pyi` load on first access, so that `unrain --help` does not import NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
