"""HEIF, AVIF and JPEG XL files through the per-file pipeline."""

from scenes import add_rain, make_scene, read_directory, run_command, to_pixels

import unrain
from unrain.batch.describe import describe
from unrain.batch.headers import read_header


def test_remove_skips_finished_outputs_and_repeats_truncated_ones(tmp_path):
    picture = unrain.Picture(to_pixels(add_rain(make_scene()), "uint16"), bit_depth=10)
    for name in ("a.HEIC", "b.avif", "c.jxl"):
        unrain.write(picture, tmp_path / name)
    assert run_command("remove", tmp_path).returncode == 0
    outputs, files = sorted(tmp_path.glob("*-unrain.*")), read_directory(tmp_path)
    assert [describe(output)["bits"] for output in outputs] == [10, 10, 10]
    assert all(read_header(output).is_complete for output in outputs)
    assert all(b"unrain:SourceDigest" in read_header(output).packet for output in outputs)
    for output in outputs[1:]:
        output.write_bytes(output.read_bytes()[:-20])
    assert run_command("remove", tmp_path).returncode == 0
    assert read_directory(tmp_path).keys() - files.keys() == {"b-unrain-2.avif", "c-unrain-2.jxl"}
