"""imagecodecs, imported on first use: training on JPEG files runs on hosts that lack it."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    import imagecodecs as imagecodecs
else:
    imagecodecs = lazy_loader.load("imagecodecs")
