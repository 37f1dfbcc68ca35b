"""`Derainer(threads=N)`."""

from functools import partial

import cv2
import pytest
from scenes import add_rain, make_scene, to_pixels
from threadpoolctl import threadpool_info

import unrain
from unrain.engine.runtime import Session
from unrain.photo.codecs import imagecodecs
from unrain.photo.threads import get_thread_limit, limit_threads

PIXELS = to_pixels(add_rain(make_scene()))


def get_thread_counts():
    blas_counts = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {cv2.getNumThreads(), *blas_counts}, get_thread_limit()


def test_threads_limits_libraries_during_call(monkeypatch):
    derainer, counts, run_session = unrain.Derainer(threads=1), [], Session.run
    monkeypatch.setattr(
        Session, "run", lambda *args: counts.append(get_thread_counts()) or run_session(*args)
    )
    initial_counts = get_thread_counts()
    derainer.remove(PIXELS)
    assert counts == [({1}, 1)]
    assert get_thread_counts() == initial_counts
    [model] = derainer._runner.get_session("base", "picture").graph._compiled_models.values()
    assert model.get_property("INFERENCE_NUM_THREADS") == 1
    assert derainer.options == unrain.Derainer().options  # which the provenance records


def test_threads_limits_onnx_runtime(monkeypatch):
    monkeypatch.setattr("unrain.engine.runtime.find_spec", lambda name: None)
    graph = unrain.Derainer(threads=1)._runner.get_session("base", "picture").graph
    assert graph._session.get_session_options().intra_op_num_threads == 1


def test_overlapping_limits_restore_settings_after_error():
    initial_counts = get_thread_counts()
    with pytest.raises(KeyError), limit_threads(1):
        with limit_threads(8):
            assert get_thread_counts() == ({1}, 8)
        assert get_thread_counts() == ({1}, 1)
        raise KeyError
    assert get_thread_counts() == initial_counts


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2"])
def test_derainer_rejects_invalid_threads(threads):
    with pytest.raises(unrain.InvalidValueError, match="`threads`"):
        unrain.Derainer(threads=threads)


@pytest.mark.parametrize(("suffix", "codec"), [("avif", "avif"), ("jxl", "jpegxl")])
def test_limit_reaches_picture_codecs(tmp_path, monkeypatch, suffix, codec):
    counts = []

    def call_codec(function, *arguments, **options):
        counts.append(options["numthreads"])
        return function(*arguments, **options)

    for name in (f"{codec}_encode", f"{codec}_decode"):
        monkeypatch.setattr(imagecodecs, name, partial(call_codec, getattr(imagecodecs, name)))
    with limit_threads(1):
        unrain.write(unrain.Picture(PIXELS), tmp_path / f"a.{suffix}")
        unrain.read(tmp_path / f"a.{suffix}")
    assert (len(counts) >= 2, set(counts)) == (True, {1})


def test_limit_reaches_hevc_codec(tmp_path, monkeypatch):
    pillow_heif, counts = pytest.importorskip("pillow_heif"), []
    encode, load_file = pillow_heif.encode, pillow_heif.HeifFile._load_file

    def record_encode(*arguments, **options):
        counts.append(int(options["enc_params"]["x265:pools"]))
        return encode(*arguments, **options)

    def record_load(self, source, reader, load_arguments):
        counts.append(load_arguments[0])
        return load_file(self, source, reader, load_arguments)

    monkeypatch.setattr(pillow_heif, "encode", record_encode)
    monkeypatch.setattr(pillow_heif.HeifFile, "_load_file", record_load)
    with limit_threads(1):
        unrain.write(unrain.Picture(PIXELS), tmp_path / "a.heic")
        unrain.read(tmp_path / "a.heic")
    assert counts == [1, 1]
