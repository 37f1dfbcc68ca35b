"""The step of `remove` that any host can run: from decoded inputs to an encoded output."""

from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unrain.batch.decoder import Decoder
from unrain.batch.outputs import choose_raw_format
from unrain.batch.pipeline import Paths, Photos
from unrain.batch.rain_layer import compute_rain_layer
from unrain.engine.estimate import RainEstimate, apply_estimate
from unrain.engine.mask import Mask, check_mask, has_same_aspect_ratio
from unrain.engine.photos import get_kind, get_samples
from unrain.engine.reference.mask_transfer import transfer_mask
from unrain.engine.remover import RainRemover, RemovalResult
from unrain.errors import AlignmentError, InvalidValueError, OutputError, UnrainError, error_context
from unrain.io.develop import develop
from unrain.io.dump import Dump
from unrain.io.dump_file import encode_frames
from unrain.io.files import open_regular_file
from unrain.io.mask import read_mask, read_mask_kind
from unrain.io.provenance import Provenance
from unrain.io.write import encode_photo
from unrain.photo.formats import MOSAIC_FORMATS, Format, get_output_format
from unrain.photo.picture import Picture
from unrain.photo.raw import Raw


class RainSummary(NamedTuple):
    """What was removed from one file. The fields are those of `Outcome`."""

    changed: bool
    score: float | None = None
    strength: float | None = None
    fallback: str | None = None
    frame_count: int | None = None
    fallback_count: int | None = None
    omitted_streams: tuple[str, ...] = ()


class EncodedOutput(NamedTuple):
    content: bytes
    developed: bool
    """Whether `content` is a picture and the source is RAW."""
    device: str
    summary: RainSummary
    is_copy: bool
    """Whether `content` has no provenance: it is a dump, or the last input byte for byte."""
    rain_layer: bytes | None = None


class RemoveRequest(NamedTuple):
    """`inputs` is a source and an optional reference; `output` is a version of the last."""

    inputs: Paths
    output: Path
    strength: float
    provenance: Provenance
    mask: Path | None = None
    layer_provenance: Provenance | None = None
    """That of the rain layer, if one is requested."""
    is_paired: bool = False
    """Whether the last of `inputs` is the job's source, and the first is the RAW of its pair."""
    dump: Dump | None = None
    mask_partner: Path | None = None
    """As in `Job`; with a reference, it is the first of `inputs`."""

    @property
    def source(self) -> Path:
        return self.inputs[-1 if self.is_paired else 0]


def compute_output(
    derainer: RainRemover,
    request: RemoveRequest,
    photos: Photos,
    estimate: RainEstimate | None = None,
) -> EncodedOutput:
    """Return the derained, encoded output of `request`. Empties `photos`, its decoded inputs.

    `estimate` is that of the first of `photos`, if it is known.
    """
    is_raw, reference = isinstance(photos[0], Raw), request.inputs[1] if photos[1:] else None
    if is_raw:
        check_raw_output(derainer, request.output, reference)
    derain_photos = _derain_reference if reference else _derain_source
    original, result = derain_photos(derainer, request, photos, estimate)
    summary = RainSummary(has_changed(original, result.photo), result.score, result.strength)
    rain_layer = encode_rain_layer(request, original, result.photo)
    del original
    photos.clear()  # frees the inputs before encoding
    output = encode_output(request, result.photo, summary, is_raw, derainer.device)
    return output._replace(rain_layer=rain_layer)


def load_mask(
    path: Path | None, photo: Raw | Picture, partner: Path | None = None, dump: Dump | None = None
) -> Mask | None:
    """Return the mask at `path`, if any, as a mask of `photo`.

    `partner` is the other file of that shot. If the mask was painted on it, or has only its aspect
    ratio, the mask is transferred by aligning the two. Where that fails, the mask is used as it is,
    and an error for `path` is raised unless it fits `photo`.
    """
    if not path:
        return None
    mask = read_mask(path)
    if partner and not (
        has_same_aspect_ratio(photo, mask) and read_mask_kind(path) in (None, get_kind(photo))
    ):
        with suppress(UnrainError), closing(Decoder()) as decoder:
            return transfer_mask(mask, decoder.read(partner, dump), photo)
    with error_context(path):
        check_mask(photo, mask)
    return mask


def encode_rain_layer(
    request: RemoveRequest, original: Raw | Picture, result: Raw | Picture
) -> bytes | None:
    """Return the TIFF of `original` minus `result`, if `request` asks for it."""
    if not request.layer_provenance:
        return None
    layer = request.layer_provenance.embed_packet(compute_rain_layer(original, result))
    return encode_photo(layer, Format.TIFF)


def check_raw_output(derainer: RainRemover, output: Path, reference: Path | None) -> None:
    """Raise `OutputError` if `output` holds a mosaic and a RAW source's result is a picture."""
    is_picture = choose_raw_format(derainer.model, reference) is not Format.DNG
    if is_picture and get_output_format(output) in MOSAIC_FORMATS:
        subject = "a reference" if reference else "this model"
        cause = f"{subject} gives a picture, never a DNG or a dump; write TIFF, PNG or JPEG"
        raise OutputError(cause, output)


def has_changed(photo: Raw | Picture, result: Raw | Picture) -> bool:
    """Return whether any sample of `result` differs from that of `photo`."""
    return result is not photo and not all(
        map(np.array_equal, get_samples(photo), get_samples(result))
    )


def encode_output(
    request: RemoveRequest, photo: Raw | Picture, summary: RainSummary, is_raw: bool, device: str
) -> EncodedOutput:
    """Return the output of `request`, whose result is `photo`. `is_raw` describes its source."""
    format = get_output_format(request.output)
    if format is Format.RAW and request.dump:
        content = b"".join(encode_frames([photo], request.dump, request.source))
        return EncodedOutput(content, False, device, summary, is_copy=True)
    can_copy = not summary.changed and isinstance(photo, Picture) and photo.format is format
    if can_copy:  # encoding again could be lossy
        with open_regular_file(request.inputs[-1]) as file:
            content = file.read()
    else:
        provenance = replace(request.provenance, source_kind="mosaic" if is_raw else "picture")
        with error_context(request.output):
            content = encode_photo(provenance.embed_packet(photo), format)
    return EncodedOutput(content, is_raw and format is not Format.DNG, device, summary, can_copy)


def remove_from_rendering(
    derainer: RainRemover,
    rendering: Picture,
    raw: Raw,
    strength: float,
    aligned: bool,
    mask: Mask | None = None,
) -> Picture:
    """Return `remove_from` if the model accepts `raw`, and otherwise `remove` on `rendering`."""
    if "reference" in derainer.model.kinds:
        return derainer.remove_from(rendering, raw, strength, aligned=aligned, mask=mask)
    return derainer.remove(rendering, strength, mask=mask)


def _derain_source(
    derainer: RainRemover, request: RemoveRequest, photos: Photos, estimate: RainEstimate | None
) -> tuple[Raw | Picture, RemovalResult[Any]]:
    """Return the only one of `photos`, developed if the model needs that, and its result."""
    [photo], strength = photos, request.strength
    mask = load_mask(request.mask, photo, request.mask_partner, request.dump)
    if estimate:
        derained = apply_estimate(photo, estimate, strength, mask=mask)
        return photo, RemovalResult(derained, estimate.score, strength * estimate.weight)
    if isinstance(photo, Raw) and "mosaic" not in derainer.model.kinds:
        if "reference" in derainer.model.kinds:
            rendering = develop(photo, correct_lens=False)  # aligned with the mosaic
            result = derainer.process_from(rendering, photo, strength, aligned=True, mask=mask)
            return rendering, result
        photo = develop(photo)
    return photo, derainer.process(photo, strength, mask=mask)


def _derain_reference(
    derainer: RainRemover, request: RemoveRequest, photos: Photos, estimate: RainEstimate | None
) -> tuple[Raw | Picture, RemovalResult[Any]]:
    """Return the picture of `photos`, a RAW photo and its rendering, and its result."""
    (raw, picture), reference = photos, request.inputs[1]
    if not isinstance(raw, Raw):
        raise InvalidValueError("a reference needs a camera RAW as input, and this is a picture")
    if not isinstance(picture, Picture):
        raise InvalidValueError("is a RAW file; a reference is a developed picture", reference)
    mask = load_mask(request.mask, picture, request.mask_partner, request.dump)
    try:
        result = derainer.process_from(picture, raw, request.strength, mask=mask, estimate=estimate)
    except AlignmentError as error:
        hint = "" if request.is_paired else "; run `unrain remove` on the picture itself"
        raise AlignmentError(f"cannot be aligned: {error.cause}{hint}", reference) from error
    return picture, result
