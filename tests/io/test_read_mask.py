"""`read_mask`, on files that Pillow writes."""

import numpy as np
import pytest
from PIL import Image
from scenes import make_scene, to_raw

import unrain

MASK = np.full((24, 36), 255, np.uint8)
MASK[:8, :16] = 0
BLACK, WHITE = np.zeros_like(MASK), np.full_like(MASK, 255)


def read_saved(image, path, **options):
    image.save(path, **options)
    mask = unrain.read_mask(path)
    return mask / np.iinfo(mask.dtype).max * 255


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("suffix", ["png", "tif", "gif"])
def test_read_mask_accepts_mode(tmp_path, mode, suffix):
    image = Image.fromarray(MASK).convert(mode)
    assert np.array_equal(read_saved(image, tmp_path / f"a.{suffix}"), MASK)


@pytest.mark.parametrize(
    ("name", "scale"), [("a.png", np.uint16(257)), ("a.tif", np.float32(1 / 255))]
)
def test_read_mask_keeps_grey_of_deep_files(tmp_path, name, scale):
    image = Image.fromarray(MASK // 3 * scale)
    assert np.allclose(read_saved(image, tmp_path / name), MASK // 3)


@pytest.mark.parametrize(
    ("grey", "alpha"), [(BLACK, ~MASK), (WHITE, MASK), (MASK, MASK), (MASK, ~MASK)]
)
def test_read_mask_flattens_strokes_on_transparent_layer(tmp_path, grey, alpha):
    image = Image.fromarray(np.dstack([grey, grey, grey, alpha]))
    assert np.array_equal(read_saved(image, tmp_path / "a.png"), MASK)


def test_read_mask_flattens_transparent_palette_entry(tmp_path):
    image = Image.frombytes("P", MASK.shape[::-1], (MASK // 255).tobytes())
    image.putpalette([0] * 6)
    assert np.array_equal(read_saved(image, tmp_path / "a.png", transparency=1), MASK)


@pytest.mark.parametrize(("name", "mode"), [("a.png", "L"), ("a.jpg", "L"), ("a.tif", "1")])
def test_read_mask_applies_orientation(tmp_path, name, mode):
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.fromarray(np.rot90(MASK)).convert(mode)
    assert np.allclose(read_saved(image, tmp_path / name, exif=exif), MASK, atol=4)


def test_read_mask_names_unusable_file(tmp_path):
    unrain.write(to_raw(make_scene()), tmp_path / "a.dng")
    (tmp_path / "b.png").write_text("text")
    for name in ("a.dng", "b.png", "missing.png"):
        with pytest.raises(unrain.UnrainError) as error:
            unrain.read_mask(tmp_path / name)
        assert error.value.path == tmp_path / name
