"""Minimal files in the formats of cameras without a sample, with the fields that LibRaw reads."""

import io
import struct

import numpy as np
from PIL import Image

_DTYPES = {1: "u1", 3: "<u2", 4: "<u4", 5: "<u4", 7: "u1", 8: "<i2", 10: "<i4", 11: "<f4"}


def build_directory(entries, offset):
    """Return a little-endian TIFF directory for `offset`, and then its values.

    `entries` maps a code to text, to a dict (a child), or to a TIFF type and values.
    """
    table, value_area = b"", b""
    value_area_offset = offset + 6 + 12 * len(entries)
    for code, entry in sorted(entries.items()):
        position = value_area_offset + len(value_area)
        if isinstance(entry, dict):
            table += struct.pack("<HHII", code, 4 if code in (330, 34665) else 13, 1, position)
            value_area += build_directory(entry, position)
            continue
        data_type, values = (2, entry.encode() + b"\0") if isinstance(entry, str) else entry
        if not isinstance(data := values, bytes):
            scalars = [(round(v * 1e5), 1e5) for v in values] if data_type in (5, 10) else values
            data = np.array(scalars).astype(_DTYPES[data_type]).tobytes()
        field = data if len(data) <= 4 else struct.pack("<I", position)
        table += struct.pack("<HHI4s", code, data_type, len(values), field)
        value_area += data + bytes(len(data) % 2) if len(data) > 4 else b""
    return struct.pack("<H", len(entries)) + table + bytes(4) + value_area


def build_image_entries(mosaic, bit_depth=12):
    """Return the entries of an uncompressed RGGB `mosaic` at offset 8."""
    height, width = mosaic.shape
    return {
        **{256: (4, [width]), 257: (4, [height]), 258: (3, [bit_depth]), 259: (3, [1])},
        **{262: (3, [32803]), 273: (4, [8]), 277: (3, [1]), 279: (4, [mosaic.nbytes])},
        **{33421: (3, [2, 2]), 33422: (1, [0, 1, 1, 2])},
    }


def build_tiff(entries, payload=b"", signature=b"II*\0"):
    offset = 8 + len(payload)
    return signature + struct.pack("<I", offset) + payload + build_directory(entries, offset)


def build_orf(mosaic, image_processing, header=b"OLYMPUS\0II\3\0"):
    entries = {0x100: (3, [512, 384]), **image_processing}
    note = header + build_directory({0x2040: entries}, len(header))
    root = {271: "OLYMPUS IMAGING CORP.", 272: "E-M5", 34665: {37500: (7, note)}}
    root[279] = (4, [mosaic.size // 8])  # for a larger byte count, LibRaw expects compressed data
    return build_tiff(build_image_entries(mosaic, 16) | root, mosaic.tobytes(), b"IIRO")


def build_arw(mosaic, raw_entries):
    root = {271: "SONY", 272: "ILCE-7M3", 330: build_image_entries(mosaic, 14) | raw_entries}
    return build_tiff(root, mosaic.tobytes())


def build_nef(mosaic, note_entries):
    note = b"Nikon\0\2\x10\0\0" + build_tiff({0xC: (5, [2, 1.5, 1, 1]), **note_entries})
    root = {271: "NIKON CORPORATION", 272: "NIKON D700", 34665: {37500: (7, note)}}
    return build_tiff(root | {330: build_image_entries(mosaic, 16)}, mosaic.tobytes())


def build_rw2(mosaic, entries):
    """Return the uncompressed format of the first models, whose samples are left-aligned."""
    height, width = mosaic.shape
    numbers = {2: width, 3: height, 4: 0, 5: 0, 6: height, 7: width, 9: 1, 10: 12}
    root = {code: (3, [value]) for code, value in numbers.items()} | {1: (7, b"0310")}
    root |= {36: (3, [512]), 37: (3, [256]), 38: (3, [384]), 271: "Panasonic", 272: "DMC-GH2"}
    root |= {273: (4, [8])}
    return build_tiff(root | entries, (mosaic << 4).tobytes(), b"IIU\0")


def build_raf(mosaic, tables, crop_mode=0):
    height, width = mosaic.shape
    note = b"FUJIFILM\x0c\0\0\0" + build_directory({0x104D: (3, [crop_mode])}, 12)
    exif = b"Exif\0\0" + build_tiff({271: "FUJIFILM", 272: "X-A5", 34665: {37500: (7, note)}})
    Image.new("RGB", (16, 16)).save(buffer := io.BytesIO(), "JPEG")
    jpeg = b"\xff\xd8\xff\xe1" + (len(exif) + 2).to_bytes(2) + exif + buffer.getvalue()[2:]
    records = struct.pack(">I8H", 2, 0x100, 4, height, width, 0x121, 4, height, width)
    numbers = {0xF001: width, 0xF002: height, 0xF003: 16, 0xF007: 2048, 0xF008: mosaic.nbytes}
    entries = {code: (4, [value]) for code, value in numbers.items()}
    entries |= {code: (10, values) for code, values in tables.items()}
    sensor = build_tiff({0xF000: entries}).ljust(2048, b"\0") + mosaic.tobytes()
    sizes = [len(jpeg), len(records), len(sensor)]
    extents = np.column_stack([np.cumsum([148, *sizes[:2]]), sizes]).astype(">u4").tobytes()
    header = b"FUJIFILMCCD-RAW 0201FF000000X-A5".ljust(84, b"\0") + extents
    return header.ljust(148, b"\0") + jpeg + records + sensor


def build_iiq(mosaic, black, row_offsets):
    """`row_offsets` is ``(H, 2)``: what is added to the left and to the right half of each row."""
    height, width = mosaic.shape
    blocks = {
        0x107: np.array([2, 1, 1.5], "<f4").tobytes(),
        0x223: row_offsets.astype("<i2").tobytes(),
        0x225: bytes(4 * width),
        0x301: b"P45+".ljust(256, b"\0"),
        0x10F: mosaic.tobytes(),
    }
    numbers = {0x108: width, 0x109: height, 0x10A: 4, 0x10B: 2, 0x10C: width - 4}
    numbers |= {0x10D: height - 3, 0x21D: black, 0x222: width // 2}
    table, payload = b"", b""
    for code, block in blocks.items():
        table += struct.pack("<4I", code, 1, len(block), 12 + len(payload))
        payload += block
    table += b"".join(struct.pack("<4I", code, 4, 4, value) for code, value in numbers.items())
    header = b"IIIICwaR" + struct.pack("<I", 12 + len(payload))
    return header + payload + struct.pack("<2I", len(blocks) + len(numbers), 0) + table
