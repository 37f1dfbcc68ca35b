"""DNG variants without a camera sample. tifffile writes them, independently of unrain."""

import io
import struct

import imagecodecs
import numpy as np
import tifffile
from scenes import to_raw

from unrain.photo.patterns import X_TRANS
from unrain.photo.raw import XYZ_TO_SRGB

MARGINS = (7, 9)


def to_rationals(values):
    return [part for value in np.ravel(values) for part in (round(value * 10000), 10000)]


def build_opcode_tag(*bodies, code=51009):
    """Return a tifffile opcode list tag. Each of `bodies` is an opcode ID and its parameters."""
    encoded_opcodes = (
        struct.pack(">4I", opcode_id, 0x1030000, 0, len(body)) + body for opcode_id, body in bodies
    )
    data = struct.pack(">I", len(bodies)) + b"".join(encoded_opcodes)
    return code, 7, len(data), data


def build_polynomial_tag(height, width):
    """Return the MapPolynomial opcodes of a lossy DNG."""
    areas = (struct.pack(">8I", 0, 0, height, width, plane, 1, 1, 1) for plane in range(3))
    return build_opcode_tag(*((8, area + struct.pack(">I4d", 3, 0, 0.1, 0, 0.9)) for area in areas))


def invert_polynomial(values):
    x = np.linspace(0, 1, 4096)
    return np.interp(values, 0.1 * x + 0.9 * x**3, x)


def build_gain_map(area, gains):
    """Return a GainMap opcode. `gains` is ``(rows, columns, planes)`` and spans the image."""
    rows, columns, planes = np.shape(gains)
    grid = struct.pack(">2I4dI", rows, columns, 1 / (rows - 1), 1 / (columns - 1), 0, 0, planes)
    return 9, struct.pack(">8I", *area) + grid + np.array(gains, ">f4").tobytes()


def build_dng(pixels, pattern, black=0, white=None, tags=(), data=None, **options):
    base_tags = [
        (271, "s", 0, "Test"),
        (272, "s", 0, "Sensor"),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50708, "s", 0, "Test Sensor"),
    ]
    planes = 3 if pattern == "linear" else 1
    if pattern != "mono":
        base_tags += [
            (50721, "2i", 9, to_rationals(XYZ_TO_SRGB / [[2], [1], [1.5]])),
            (50728, "2I", 3, to_rationals([1 / 2, 1, 1 / 1.5])),
            (50778, "H", 1, 21),
        ]
    if is_mosaic := pattern.isupper():
        cell_size = round(len(pattern) ** 0.5)
        cell = ["RGB".index(letter) for letter in pattern]
        base_tags += [(33421, "H", 2, (cell_size, cell_size)), (33422, "B", len(cell), cell)]
    base_tags += [(50714, "H", planes, [black] * planes)] if black else []
    base_tags += [(50717, "I", planes, [white] * planes)] if white else []
    tifffile.imwrite(
        buffer := io.BytesIO(),
        pixels if data is None else data,
        photometric="cfa" if is_mosaic else "linear_raw",
        planarconfig="contig" if planes == 3 else None,
        extrasamples=False,  # omits the ExtraSamples tag: all 3 samples are colour channels
        subfiletype=0,
        metadata=None,
        extratags=[tag for tag in {tag[0]: tag for tag in (*base_tags, *tags)}.values() if tag[1]],
        **options,
    )
    return buffer.getvalue()


def _to_counts(linear, pattern):
    return to_raw(linear, pattern, 256, 16383).mosaic


def _to_normalised(linear, pattern):
    return to_raw(linear, pattern, 0, 65535).mosaic / np.float32(65535)


def _build_margin_dng(linear, pattern):
    (top, left), (height, width) = MARGINS, linear.shape[:2]
    area = (50829, "I", 4, (top, left, top + height, left + width))
    mosaic = np.pad(_to_counts(linear, pattern), ((top, 3), (left, 1)), constant_values=256)
    return build_dng(mosaic, pattern, 256, 16383, [area])


def _build_lossy_dng(linear):
    pixels = np.rint(255 * invert_polynomial(_to_normalised(linear, "linear"))).astype(np.uint8)
    jpeg = bytes(imagecodecs.jpeg8_encode(pixels, level=98, subsampling="444"))
    layout = {"shape": pixels.shape, "dtype": np.uint8, "rowsperstrip": len(pixels)}
    tags = [build_polynomial_tag(*pixels.shape[:2])]
    return build_dng(pixels, "linear", 0, 255, tags, iter([jpeg]), compression=34892, **layout)


def _build_jpeg_xl(linear):
    pixels = np.rint(65535 * invert_polynomial(_to_normalised(linear, "linear"))).astype(np.uint16)
    tags = [
        build_polynomial_tag(*pixels.shape[:2]),
        *((code, "B", 4, (1, 7, 0, 0)) for code in (50706, 50707)),
    ]
    return build_dng(pixels, "linear", 0, 65535, tags, compression="jpegxl_dng", tile=(64, 64))


def _build_interleaved_dng(linear):
    """Return a Bayer JPEG XL DNG as DNG 1.7.1 stores it, with each colour plane contiguous."""
    mosaic = _to_counts(linear, "GBRG")
    planes = np.block([[mosaic[y::2, x::2] for x in (0, 1)] for y in (0, 1)])
    tags = [(50975, "H", 1, 2), (52547, "H", 1, 2)]
    return build_dng(planes, "GBRG", 256, 16383, tags, compression="jpegxl_dng")


def _build_linearisation_dng(linear):
    table = (np.linspace(0, 1, 1024) ** 2 * 65535).round().astype(int)
    stored_values = np.rint(1023 * np.sqrt(_to_normalised(linear, "BGGR"))).astype(np.uint16)
    return build_dng(stored_values, "BGGR", 0, 65535, [(50712, "H", 1024, table.tolist())])


def _build_hdr(linear, stops=8):
    """Return an HDR merge: half floats that are `stops` below the white level."""
    pixels = (_to_normalised(linear, "linear") * 32768 / 2**stops).astype(np.float16)
    tags = [(50730, "2i", 1, (stops, 1))]
    return build_dng(pixels, "linear", 0, 32768, tags, **_DEFLATE_OPTIONS)


_DEFLATE_OPTIONS = {"compression": 8, "predictor": 3, "tile": (64, 64)}
DNG_BUILDERS = {
    "plain": lambda x: build_dng(_to_counts(x, "GBRG"), "GBRG", 256, 16383),
    "odd margins": lambda x: _build_margin_dng(x, "GRBG"),
    "X-Trans": lambda x: _build_margin_dng(x, X_TRANS),
    "mono": lambda x: build_dng(_to_counts(x, "mono"), "mono", 256, 16383),
    "linear": lambda x: build_dng(_to_counts(x, "linear"), "linear", 256, 16383, byteorder=">"),
    "linearisation table": _build_linearisation_dng,
    "lossy": _build_lossy_dng,
    "float": lambda x: build_dng(_to_normalised(x, "GRBG"), "GRBG", white=1, **_DEFLATE_OPTIONS),
    "half float": lambda x: _build_hdr(x, 0),
    "HDR": _build_hdr,
    "JPEG XL": _build_jpeg_xl,
    "JPEG XL mosaic": _build_interleaved_dng,
}
"""Each returns the content of a DNG file for a linear sRGB image."""
