"""Output planning, and the protection of inputs."""

import os
import shutil
import stat
from pathlib import Path

import pytest

import unrain
from unrain.engine.model import resolve_model_path
from unrain.photo.formats import Format


def test_plan_keeps_extensions_of_colliding_inputs(tmp_path):
    jobs = unrain.plan([tmp_path / "a.nef", tmp_path / "A.dng", tmp_path / "a.jpg"], None, None)
    names = [job.output.name for job in jobs]
    assert names == ["a.nef-unrain.dng", "A.dng-unrain.dng", "a-unrain.jpg"]
    with pytest.raises(unrain.InvalidValueError, match="would hold both"):
        unrain.plan([tmp_path / "x/a.nef", tmp_path / "y/a.nef"], tmp_path, None)


def test_plan_resolves_case_collisions():
    jobs = unrain.plan(map(Path, ["a.CR3", "a.HIF", "b.jpg", "b.JPG"]), None, None)
    names = ["a-unrain.dng", "a-unrain.HIF", "b.jpg-unrain.jpg", "b.JPG-2-unrain.JPG"]
    assert [job.output.name for job in jobs] == names


def test_plan_accepts_strings(input_directory):
    expected = unrain.plan([input_directory], input_directory / "out", Format.PNG)
    assert unrain.plan([str(input_directory)], str(input_directory / "out"), "png") == expected
    assert unrain.plan(str(input_directory), str(input_directory / "out"), "png") == expected
    with pytest.raises(unrain.InvalidValueError, match="`format` must be one of"):
        unrain.plan([input_directory], None, "gif")


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("name", ["a.DNG", "a.xmp", "day/b.jpg", "model.unrain"])
def test_output_linked_to_read_file_is_rejected(input_directory, link, name):
    (input_directory / "a.xmp").write_bytes(b"<edits/>")
    derainer = unrain.Derainer(
        shutil.copy(resolve_model_path("fast"), input_directory / "model.unrain")
    )
    link(input_directory / name, output := input_directory / "out.jpg")
    options = {"reference": input_directory / "day/b.jpg", "overwrite": True}
    [outcome] = unrain.run_jobs(
        derainer, unrain.plan([input_directory / "a.DNG"], output), **options
    )
    assert "never overwritten" in outcome.error.cause
    with pytest.raises(unrain.OutputError, match="never overwritten"):
        derainer.remove_file(input_directory / "a.DNG", output, **options)
    assert output.samefile(input_directory / name)


@pytest.mark.parametrize("name", ["a.DNG", "model.unrain"])
def test_compare_rejects_page_linked_to_read_file(input_directory, name):
    derainer = unrain.Derainer(
        shutil.copy(resolve_model_path("fast"), input_directory / "model.unrain")
    )
    (input_directory / "page.html").hardlink_to(input_directory / name)
    with pytest.raises(unrain.OutputError, match="never overwritten"):
        unrain.compare([input_directory], input_directory / "page.html", derainer, overwrite=True)


def test_named_input_with_output_name_is_not_replaced(input_directory, derainer):
    (explicit_input := input_directory / "day/b-unrain.jpg").write_bytes(b"another photo")
    jobs = unrain.plan([input_directory / "day/b.jpg", explicit_input])
    [outcome] = unrain.run_jobs(derainer, jobs, overwrite=True)
    assert "never overwritten" in outcome.error.cause
    assert explicit_input.read_bytes() == b"another photo"


def test_output_at_missing_input_is_rejected(input_directory, derainer):
    jobs = [
        (input_directory / "a.DNG", input_directory / "x.jpg"),
        (str(input_directory / "x.jpg"), str(input_directory / "y.jpg")),
    ]
    assert [outcome.status for outcome in unrain.run_jobs(derainer, jobs)] == ["failed"] * 2
    assert not (input_directory / "x.jpg").exists()


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444])
def test_outputs_have_no_permission_beyond_source(input_directory, derainer, mode):
    (source := input_directory / "day/b.jpg").chmod(mode)
    (input_directory / "day/b.xmp").write_bytes(b"<edits/>")
    derainer.remove_file(source, input_directory / "out/derained.png")
    derainer.remove_file(source, input_directory / "out/copy.jpg", strength=0)
    unrain.compare([input_directory], input_directory / "out/page.html", derainer)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (input_directory / "out").iterdir()]
    assert len(modes) == 6  # with two sidecars, and the record of the copy
    assert {actual & ~mode for actual in modes} == {0}


def test_output_in_other_group_has_no_group_permission(input_directory, derainer, monkeypatch):
    (source := input_directory / "day/b.jpg").chmod(0o640)
    monkeypatch.setattr(os, "getegid", lambda: source.stat().st_gid + 1)
    assert stat.S_IMODE(derainer.remove_file(source).stat().st_mode) == 0o600
