"""The XMP sidecars that follow an output."""

from xml.etree import ElementTree

import pytest
from scenes import read_directory

import unrain

XMP = "http://ns.adobe.com/xap/1.0/"


def build_packet(attributes):
    return (
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/" xmlns:xmp="{XMP}"><rdf:RDF'
        ' xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"'
        ' xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/">'
        f'<rdf:Description rdf:about="" {attributes}/></rdf:RDF></x:xmpmeta>'
    ).encode()


EDITED_PACKET = build_packet('xmp:Rating="4" xmp:Label="Red" crs:Exposure2012="+1.50"')


def test_sidecars_are_copied_but_not_replaced(input_directory, derainer):
    (input_directory / "a.XMP").write_bytes(EDITED_PACKET)
    (input_directory / "a.DNG.xmp").write_bytes(EDITED_PACKET * 2)
    output = derainer.remove_file(input_directory / "a.DNG", input_directory / "out/b.dng")
    contents = read_directory(input_directory / "out")
    assert contents.keys() == {"b.dng", "b.XMP", "b.dng.xmp"}
    assert (contents["b.XMP"], contents["b.dng.xmp"]) == (EDITED_PACKET, EDITED_PACKET * 2)
    (input_directory / "out/b.dng.xmp").write_bytes(b"edited")
    derainer.remove_file(input_directory / "a.DNG", output, overwrite=True)
    assert (input_directory / "out/b.dng.xmp").read_bytes() == b"edited"


@pytest.mark.parametrize("suffixes", [("dng", "tiff"), ("tiff", "dng")])
def test_dng_and_tiff_get_separate_sidecars(input_directory, derainer, suffixes):
    (input_directory / "a.xmp").write_bytes(EDITED_PACKET)
    for suffix in suffixes:
        derainer.remove_file(input_directory / "a.DNG", input_directory / f"b.{suffix}")
    assert (input_directory / "b.xmp").read_bytes() == EDITED_PACKET
    assert b"Rating" in (input_directory / "b.tiff.xmp").read_bytes()
    assert b"Exposure2012" not in (input_directory / "b.tiff.xmp").read_bytes()


def test_developed_output_merges_both_sidecars(input_directory, derainer):
    (input_directory / "a.xmp").write_bytes(EDITED_PACKET)
    (input_directory / "a.DNG.xmp").write_bytes(build_packet('xmp:Rating="2"'))
    derainer.remove_file(input_directory / "a.DNG", input_directory / "b.tiff")
    elements = ElementTree.parse(input_directory / "b.tiff.xmp").iter()
    properties = [item for element in elements for item in element.items() if item[1]]
    assert properties == [(f"{{{XMP}}}Rating", "2"), (f"{{{XMP}}}Label", "Red")]


@pytest.mark.parametrize("name", ["b.dng", "b.tiff"])
def test_sidecar_is_copied_without_thumbnail(input_directory, derainer, name):
    (input_directory / "a.DNG.xmp").write_bytes(
        build_packet('xmp:Rating="4" xmp:Thumbnails="/9j/4AAQ"')
    )
    derainer.remove_file(input_directory / "a.DNG", input_directory / name)
    assert b'Rating="4"' in (input_directory / f"{name}.xmp").read_bytes()
    assert b"/9j/" not in (input_directory / f"{name}.xmp").read_bytes()


def test_skipped_output_gets_missing_sidecar(input_directory, derainer):
    (input_directory / "a.xmp").write_bytes(EDITED_PACKET)
    output = derainer.remove_file(input_directory / "a.DNG", input_directory / "b.tiff")
    expected = read_directory(input_directory)
    (input_directory / "b.tiff.xmp").unlink()
    [outcome] = unrain.run_jobs(derainer, unrain.plan(input_directory / "a.DNG", output))
    assert (outcome.status, read_directory(input_directory)) == ("skipped", expected)
