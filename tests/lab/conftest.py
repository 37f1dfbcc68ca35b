import pytest
from scenes import make_scene, to_pixels, to_raw

import unrain


@pytest.fixture(scope="module")
def photo_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    for seed in range(4):
        unrain.write(unrain.Picture(to_pixels(make_scene(seed=seed))), directory / f"{seed}.jpg")
    unrain.write(to_raw(make_scene(), "GBRG", orientation=6), directory / "camera.dng")
    (directory / "broken.jpg").write_bytes(b"")
    return directory
