"""The provenance in outputs, and the choice between skipping, replacing and numbering."""

import hashlib
import json
import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scenes import add_rain, make_scene, read_directory, requires_program, to_pixels

import unrain
from unrain.io.provenance import Fingerprint, Provenance

RATED_PACKET = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<r:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4"/></r:RDF></x:xmpmeta>'
)


@pytest.fixture(autouse=True)
def disable_decoder_process(monkeypatch):
    monkeypatch.setattr("unrain.batch.decoder.is_descriptor", lambda path: True)


def write_photo(path, seed=0):
    Image.fromarray(to_pixels(add_rain(make_scene(seed=seed)))).save(path)
    return path


@pytest.fixture
def source(tmp_path):
    return write_photo(tmp_path / "a.jpg")


def run_job(derainer, source, output=None, format=None, **options):
    """Return the status of the job of `source`, and the name of its output or its error."""
    [outcome] = unrain.run_jobs(derainer, unrain.plan(source, output, format), **options)
    return outcome.status, outcome.error.cause if outcome.error else outcome.output.name


@requires_program("exiftool")
def test_exiftool_reads_provenance_and_its_edit_keeps_output_finished(input_directory, derainer):
    source, formats = input_directory / "a.DNG", ("dng", "tiff", "png", "jpg", "webp")
    outputs = [
        derainer.remove_file(source, input_directory / f"out.{format}") for format in formats
    ]
    subprocess.run(["exiftool", "-q", "-XMP:Rating=3", *outputs], check=True)
    digest = hashlib.sha256(source.read_bytes()).hexdigest()
    records = json.loads(subprocess.check_output(["exiftool", "-json", "-XMP:all", *outputs]))
    for output, record in zip(outputs, records, strict=True):
        assert (record["Version"], record["SourceDigest"]) == (unrain.__version__, digest)
        assert record["ModelDigest"] == hashlib.sha256(derainer.model.to_bytes()).hexdigest()
        assert record["DerivedFromInstanceID"] == f"urn:sha256:{digest}"
        assert "strength=1 " in record["Options"]
        assert b"card" not in unrain.read(output).tags[700].data
        assert run_job(derainer, source, output) == ("skipped", output.name)


@pytest.mark.parametrize(
    "source_packet", [RATED_PACKET.encode(), RATED_PACKET.encode("utf-16"), b'<a Rating="4"/>']
)
def test_build_packet_keeps_properties_and_replaces_provenance(source_packet):
    old_provenance, new_provenance = (
        Provenance("1", "a", "x=1", "old", "s", "ref"),
        Provenance("2", "b", "", "new"),
    )
    packet = new_provenance.build_packet(old_provenance.build_packet(source_packet))
    assert Provenance.parse_packet(packet) == new_provenance
    assert b'Rating="4"' in packet
    assert b"old" not in packet


@pytest.mark.parametrize("format", ["dng", "tiff", "png", "jpg", "webp"])
def test_truncated_output_is_not_finished(input_directory, derainer, format):
    output = derainer.remove_file(input_directory / "a.DNG", input_directory / f"a-unrain.{format}")
    content = output.read_bytes()
    for size in (0, len(content) // 2, len(content) - 1):
        output.write_bytes(content[:size])
        assert run_job(derainer, input_directory / "a.DNG", output)[0] == "failed"
    for status in ("done", "skipped"):
        assert run_job(derainer, input_directory / "a.DNG", None, format) == (
            status,
            f"a-unrain-2.{format}",
        )
    assert output.read_bytes() == content[:-1]


@pytest.mark.parametrize("strength", [0, 1])
@pytest.mark.parametrize("overwrite", [False, True])
def test_photo_from_second_card_gets_own_output(source, derainer, strength, overwrite):
    options = {"strength": strength, "overwrite": overwrite}
    run_job(derainer, source, **options)
    first_content = source.with_name("a-unrain.jpg").read_bytes()
    write_photo(source, seed=1)
    assert run_job(derainer, source, **options) == ("done", "a-unrain-2.jpg")
    status = "done" if overwrite else "skipped"
    assert run_job(derainer, source, **options) == (status, "a-unrain-2.jpg")
    assert source.with_name("a-unrain.jpg").read_bytes() == first_content
    source.with_name("a-unrain.jpg").unlink()
    assert run_job(derainer, source, **options) == (status, "a-unrain-2.jpg")


def test_changed_settings_give_new_output(source, derainer, monkeypatch):
    output = derainer.remove_file(source)
    assert run_job(derainer, source, strength=np.float32(1)) == ("skipped", output.name)
    assert run_job(derainer, source, strength=0.5) == ("done", "a-unrain-2.jpg")
    other_derainer = unrain.Derainer(replace(derainer.model, kinds=("picture",)))
    assert "was made with another model" in run_job(other_derainer, source, output)[1]
    assert "other options" in run_job(unrain.Derainer(assume_rain=True), source, output)[1]
    monkeypatch.setattr(unrain, "__version__", "99")
    assert "another version" in run_job(derainer, source, output)[1]
    assert run_job(derainer, source, overwrite=True) == ("done", output.name)


def test_output_without_provenance_is_replaced_only_with_overwrite(source, derainer):
    content = write_photo(output := source.with_name("a-unrain.jpg"), seed=1).read_bytes()
    assert run_job(derainer, source) == ("done", "a-unrain-2.jpg")
    assert output.read_bytes() == content
    source.with_name("a-unrain-2.jpg").unlink()
    assert run_job(derainer, source, overwrite=True) == ("done", output.name)


def test_copy_is_exact_and_finished_only_for_its_settings(source, derainer):
    assert run_job(derainer, source, strength=0) == ("done", "a-unrain.jpg")
    expected = read_directory(source.parent)
    assert expected["a-unrain.jpg"] == expected["a.jpg"]
    source.with_name(".a-unrain.jpg.xmp").unlink()
    assert run_job(derainer, source, strength=0) == ("skipped", "a-unrain.jpg")
    assert read_directory(source.parent) == expected
    assert run_job(derainer, source) == ("done", "a-unrain-2.jpg")


@pytest.mark.parametrize("strength", [0, 1])
def test_finished_output_is_skipped_without_hashing(source, derainer, monkeypatch, strength):
    run_job(derainer, source, strength=strength)
    monkeypatch.delattr("unrain.batch.groups.compute_output")
    with monkeypatch.context() as patch:
        patch.delattr(hashlib, "file_digest")
        assert run_job(derainer, source, strength=strength) == ("skipped", "a-unrain.jpg")
    os.utime(source, (0, 0))
    assert run_job(derainer, source, strength=strength) == ("skipped", "a-unrain.jpg")


def test_fingerprint_detects_change_beyond_header(tmp_path):
    (path := tmp_path / "a.raw").write_bytes(bytes(100_000))
    os.utime(path, (0, 0))
    digest, stamp = Fingerprint(path).digest, Fingerprint(path).stamp
    path.write_bytes(bytes(99_999) + b"\1")
    assert not Fingerprint(path).matches(digest, stamp)


@pytest.mark.parametrize("has_hard_links", [True, False])
@pytest.mark.parametrize(
    ("seed", "expected"), [(0, ("skipped", "a-unrain.jpg")), (1, ("done", "a-unrain-2.jpg"))]
)
def test_output_of_concurrent_run_is_kept(
    source, derainer, monkeypatch, has_hard_links, seed, expected
):
    other_output = derainer.remove_file(write_photo(source.with_name("b.jpg"), seed))
    content = other_output.read_bytes()

    def finish_other_run(descriptor):
        if other_output.exists():
            other_output.rename(source.with_name("a-unrain.jpg"))

    def reject_link(source, target):
        raise PermissionError

    monkeypatch.setattr(os, "fsync", finish_other_run)
    monkeypatch.setattr(os, "link", os.link if has_hard_links else reject_link)
    assert run_job(derainer, source) == expected
    assert source.with_name("a-unrain.jpg").read_bytes() == content


def test_source_modified_during_run_fails(source, derainer, monkeypatch):
    def modify_source(photo, strength, mask, remove=derainer.process):
        write_photo(source, seed=1)
        return remove(photo, strength, mask=mask)

    os.utime(source, (0, 0))
    monkeypatch.setattr(derainer, "process", modify_source)
    assert run_job(derainer, source) == ("failed", "changed while it was processed")
