"""The limit on a photo's pixel count."""

import tracemalloc
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

import unrain


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "dng"])
def test_read_checks_pixel_limit_before_allocation(tmp_path, suffix):
    path, size = tmp_path / f"a.{suffix}", (30000).to_bytes(4) + (20000).to_bytes(4)
    if suffix in ("tif", "dng"):
        tifffile.imwrite(path, shape=(20000, 30000), dtype=np.uint16)  # sparse on disk
    else:
        Image.new("L", (7, 5)).save(path)
        data = bytearray(path.read_bytes().replace(b"\x08\0\x05\0\x07", b"\x08\x4e\x20\x75\x30"))
        if suffix == "png":
            data[16:24] = size
            data[29:33] = zlib.crc32(data[12:29]).to_bytes(4)
        path.write_bytes(data)
    read = unrain.read  # triggers the lazy import before tracing starts
    tracemalloc.start()
    with pytest.raises(unrain.UnsupportedError, match="30000 x 20000 is over the limit of 400 MP"):
        read(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 5e6


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_read_ignores_and_preserves_pillow_pixel_limit(tmp_path, monkeypatch, suffix):
    Image.new("RGB", (70, 50)).save(tmp_path / f"a.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert unrain.read(tmp_path / f"a.{suffix}").pixels.shape == (50, 70, 3)
    assert Image.MAX_IMAGE_PIXELS == 100
