"""The ISPs of Table 3, by name, for any Bayer RAW photo."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import torch
from torch import Tensor

from unrain.batch.outputs import protect_input
from unrain.errors import InvalidValueError, UnsupportedError, error_context
from unrain.io.files import write_atomically
from unrain.io.read import read
from unrain.io.write import encode_photo
from unrain.lab.draws import sample_log_uniform
from unrain.lab.isp import stages
from unrain.lab.isp.pipeline import Cameras, Demosaic, Tone, process, to_linear_srgb
from unrain.photo.formats import get_output_format
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw
from unrain.photo.reshape import crop_upright

_FILMIC_TONES: tuple[Tone, ...] = ("reinhard", "cryengine", "aces")
ISPS = ("simple", "demosaic", "exposure", "tone", *_FILMIC_TONES)
_LUMINANCE_RANGE = 0.045, 0.75
_MAX_GAIN = 1000.0
_MIN_MOSAIC_SIZE = 6  # the frequency-domain filter mirrors 5 pixels


@dataclass(frozen=True)
class Isp:
    """The settings for developing a photo."""

    demosaic: Demosaic = "bilinear"
    tone: Tone = "smoothstep"
    luminance: float = 0.25
    """The mean linear luminance after exposure."""

    def __post_init__(self) -> None:
        if not 0 < self.luminance <= 1:
            raise InvalidValueError(f"`luminance` must be in (0, 1], not {self.luminance}")

    @classmethod
    def draw(cls, name: str, rng: np.random.Generator) -> Self:
        """Return a random ISP of type `name`. Every type consumes the same values from `rng`."""
        if name not in ISPS:
            raise InvalidValueError(f"`isp` must be one of {', '.join(ISPS)}, not {name!r}")
        normal = float(np.clip(rng.normal(0.25, 0.05), *_LUMINANCE_RANGE))
        log_uniform_luminance = sample_log_uniform(rng, *_LUMINANCE_RANGE)
        tones: dict[str, Tone] = {tone: tone for tone in _FILMIC_TONES}
        tones["tone"] = _FILMIC_TONES[rng.integers(len(_FILMIC_TONES))]
        demosaic: Demosaic = "frequency" if name == "demosaic" else "bilinear"
        return cls(
            demosaic,
            tones.get(name, "smoothstep"),
            log_uniform_luminance if name == "exposure" else normal,
        )

    def render_picture(self, sensor: Tensor, cameras: Cameras) -> Picture:
        srgb = process(sensor, cameras, self.demosaic, self.tone)
        return Picture(srgb[0].permute(1, 2, 0).numpy())

    def set_exposure(self, sensor: Tensor, cameras: Cameras) -> Cameras:
        """Return `cameras` with the gain that scales `sensor` to this ISP's luminance."""
        linear_rgb = to_linear_srgb(sensor, replace(cameras, exposure=torch.ones(1)))
        gain = stages.exposure_gain(linear_rgb, torch.tensor([self.luminance]))
        return replace(cameras, exposure=gain.clamp_max(_MAX_GAIN))


def normalise_sensor(raw: Raw) -> Tensor:
    """Return the active area of `raw` as ``(1, 1, H, W)``, black 0 and white 1."""
    return torch.from_numpy(raw.normalise_rows(slice(0, raw.size[0])))[None, None]


def extract_camera(raw: Raw) -> Cameras:
    """Return the white balance, matrix and pattern of `raw`, with no shading and a gain of 1."""
    channel_gains = torch.tensor([raw.white_balance]).float() / raw.white_balance[1]
    matrix = torch.from_numpy(raw.camera_to_srgb).float()[None]
    return Cameras(
        torch.zeros(1, 3), torch.ones(1, 3), torch.ones(1), channel_gains, matrix, raw.pattern
    )


def develop(raw: Raw, isp: Isp) -> Picture:
    """Return `raw` as a 16-bit picture, upright and cropped, with square pixels."""
    raw = crop_upright(raw)
    if min(raw.visible.shape) < _MIN_MOSAIC_SIZE:
        raise InvalidValueError(
            f"the ISP needs a mosaic of {_MIN_MOSAIC_SIZE} pixels a side or more"
        )
    sensor = normalise_sensor(raw)
    cameras = isp.set_exposure(sensor, extract_camera(raw))
    pixels = isp.render_picture(sensor, cameras).quantise_pixels(np.uint16)
    scale_y, scale_x = raw.stretch
    return Picture(cv2.resize(pixels, None, fx=scale_x, fy=scale_y), tags=raw.tags)


def develop_file(source: Path, output: Path, isp: Isp, *, overwrite: bool = False) -> None:
    """Develop `source` into `output`, whose extension sets the format."""
    protect_input(source, output)
    raw = read(source)
    with error_context(source):
        if not isinstance(raw, Raw):
            raise UnsupportedError("is a picture already; an ISP needs a camera RAW file")
        picture = develop(raw, isp)
    content = encode_photo(picture, get_output_format(output))
    write_atomically(output, content, overwrite=overwrite, sources=[source])
