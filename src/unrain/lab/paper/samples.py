"""The paper's Figure 1: from one clean photo to the files of its rainy samples."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, replace

import numpy as np
import torch
from torch import Tensor

from unrain.io.write import encode_photo
from unrain.lab.data.sets import Settings
from unrain.lab.draws import Draws, sample_log_uniform
from unrain.lab.isp.pipeline import Cameras, unprocess
from unrain.lab.paper.isps import Isp, extract_camera, normalise_sensor
from unrain.lab.paper.rain import sample_shower
from unrain.lab.rain.composite import add_unprocessed
from unrain.lab.rain.streaks import render
from unrain.photo.formats import Format
from unrain.photo.patterns import BAYER_PATTERNS, tile_cell
from unrain.photo.picture import Picture
from unrain.photo.raw import XYZ_TO_SRGB, Raw
from unrain.photo.reshape import crop_upright, downscale_raw

_BLACK_LEVEL, _WHITE_LEVEL = 512, 16383


def make_samples(photo: Raw | Picture, settings: Settings, seed: int) -> Iterator[list[bytes]]:
    """Yield the contents of a `Sample`'s files for each angle. The ISP affects only renderings."""
    noise_rng, rain_rng = np.random.default_rng(seed).spawn(2)
    sampled_cameras = Cameras.draw(Draws(1, torch.Generator().manual_seed(seed % 2**32)))
    raw = (
        crop_upright(photo)
        if isinstance(photo, Raw)
        else _capture_raw(photo, sampled_cameras, noise_rng)
    )
    raw = replace(downscale_raw(raw, settings.shrink), pixel_aspect=1.0, tags={})
    clean = normalise_sensor(raw)
    cameras = replace(
        extract_camera(raw),
        shading_alpha=sampled_cameras.shading_alpha,
        shading_beta=sampled_cameras.shading_beta,
    )
    simple_isp, isp = (
        Isp.draw(name, np.random.default_rng(seed)) for name in ("simple", settings.isp)
    )
    clean_dng = encode_photo(raw, Format.DNG)
    # One gain, from the clean frame, is used for both: its own gain would darken the rainy one.
    unprocess_cameras = simple_isp.set_exposure(clean, cameras)
    render_cameras = unprocess_cameras if isp == simple_isp else isp.set_exposure(clean, cameras)

    def render_png(sensor: Tensor) -> bytes:
        return encode_photo(
            Picture(isp.render_picture(sensor, render_cameras).to_rgb8()), Format.PNG
        )

    clean_png = render_png(clean)
    for index in range(settings.angles):
        shower = sample_shower(rain_rng, index, settings.angles)
        coverage = render(shower, raw.visible.shape, rain_rng)
        streaks = Picture(coverage[..., None]).quantise_pixels(np.uint8)
        layer = torch.from_numpy(streaks[..., 0]).expand(1, 3, -1, -1) / 255
        rainy = _quantise_sensor(add_unprocessed(clean, layer, unprocess_cameras), raw)
        parameters = {
            "angle_degrees": math.degrees(shower.angle),
            "shower": asdict(shower),
            "isp": asdict(isp),
            "camera": {
                name: value[0].tolist() if isinstance(value, Tensor) else value
                for name, value in vars(render_cameras).items()
            },
            "unprocessing_exposure": float(unprocess_cameras.exposure),
        }
        yield [
            encode_photo(rainy, Format.DNG),
            clean_dng,
            render_png(normalise_sensor(rainy)),
            clean_png,
            encode_photo(Picture(streaks), Format.PNG),
            json.dumps(parameters, indent=1).encode(),
        ]


def _capture_raw(picture: Picture, cameras: Cameras, rng: np.random.Generator) -> Raw:
    """Return `picture` as recorded by a 14-bit sensor with shot and read noise."""
    cameras = replace(cameras, pattern=BAYER_PATTERNS[rng.integers(len(BAYER_PATTERNS))])
    sensor = unprocess(torch.from_numpy(picture.to_rgb8()).permute(2, 0, 1)[None] / 255, cameras)
    shot_variance = sample_log_uniform(rng, 1e-5, 2e-4)
    deviation = (sensor.clamp_min(0) * shot_variance + (3 * shot_variance) ** 2).sqrt()
    sensor += deviation * torch.from_numpy(rng.standard_normal(sensor.shape, np.float32))
    red, green, blue = cameras.white_balance[0].tolist()
    srgb_to_camera = np.linalg.inv(cameras.camera_to_srgb[0].numpy()) / [[red], [green], [blue]]
    zero_mosaic = np.zeros(sensor.shape[2:], np.uint16)
    matrix = np.round(srgb_to_camera @ XYZ_TO_SRGB, 6)
    template = Raw(
        zero_mosaic, cameras.pattern, _BLACK_LEVEL, _WHITE_LEVEL, (red, green, blue), matrix
    )
    return _quantise_sensor(sensor, template)


def _quantise_sensor(sensor: Tensor, template: Raw) -> Raw:
    """Return `template` with `sensor` as counts, clipped at white or at its own higher counts."""
    height, width = template.size
    black = tile_cell(template.cell_black.astype(np.float32), slice(0, height), width)
    counts = (sensor[0, 0].numpy() * (np.float32(template.white) - black) + black).round()
    counts = counts.clip(0, np.maximum(template.mosaic, template.white))
    return replace(template, mosaic=counts.astype(np.uint16))
