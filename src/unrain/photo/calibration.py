"""The rendering tags that are copied from a source DNG, and the `Raw` fields that they encode."""

from typing import Any

from unrain.photo.tiff import match_tag_codes, omit_tags

_BLACK_TAGS = match_tag_codes("BlackLevel.*")
_COLOUR_TAGS = match_tag_codes(
    "(ColorMatrix|CameraCalibration|ForwardMatrix|CalibrationIlluminant|IlluminantData)[123]",
    "(Camera|Profile)CalibrationSignature|ProfileHueSatMap.*|AnalogBalance|AsShotWhiteXY",
    "ExtraCameraProfiles",
)
_CROP_TAGS = match_tag_codes("DefaultCrop(Origin|Size)|DefaultUserCrop")
_SCALE_TAGS = match_tag_codes("DefaultScale|BestQualityScale")
MAKER_LENS_TAGS = {0x7031, 0x7032, 0x7034, 0x7035, 0x7036, 0x7037, 0xC7D5}
"""Sony's settings and tables for vignetting, aberration and distortion, and Nikon's NEFInfo."""

# Digests, unique IDs, previews and the linearisation table are omitted on purpose: they describe
# the source's stored pixels.
ROOT_TAGS = _COLOUR_TAGS | match_tag_codes(
    "DNG(Backward)?Version|(Unique|Localized)CameraModel|TimeCodes|FrameRate",
    "DNGPrivateData|MakerNoteSafety",  # the specification allows private data to be moved
    "AsShotNeutral|Baseline(Exposure(Offset)?|Noise|Sharpness)|NoiseProfile",
    "LinearResponseLimit|ShadowScale|ColorimetricReference|DefaultBlackRender",
    "(AsShot|Current)(ICCProfile|PreProfileMatrix)|AsShotProfileName|RGBTables|MaskSubArea",
    "Profile(Name|GroupName|ToneCurve|EmbedPolicy|Copyright|LookTable.*|DynamicRange|GainTableMap2)",
    "Original(RawFile(Name|Data|Digest)|(DefaultFinal|BestQuality|DefaultCrop)Size)",
    "Depth(Format|Near|Far|Units|MeasureType)",
)
RAW_IMAGE_TAGS = (_BLACK_TAGS | _CROP_TAGS | _SCALE_TAGS | MAKER_LENS_TAGS) | match_tag_codes(
    "WhiteLevel|MaskedAreas|OpcodeList[123]|ProfileGainTableMap|NoiseProfile",
    "BayerGreenSplit|ChromaBlurRadius|AntiAliasStrength|NoiseReductionApplied",
)
STORED_VALUE_TAGS = _BLACK_TAGS | match_tag_codes("WhiteLevel|MaskedAreas|OpcodeList1")
"""These become invalid when the values are rescaled and the margins are removed."""

DEPENDENT_TAGS = {
    "cell_black": _BLACK_TAGS | match_tag_codes("MaskedAreas"),  # readers may measure black there
    "white": match_tag_codes("WhiteLevel"),
    "white_balance": match_tag_codes("AsShotNeutral|AsShotWhiteXY"),
    "xyz_to_camera": _COLOUR_TAGS,
    "is_mono": _COLOUR_TAGS | match_tag_codes("AsShotNeutral"),
    "pattern": STORED_VALUE_TAGS | match_tag_codes("OpcodeList2|NoiseProfile|BayerGreenSplit"),
    "active_area": _BLACK_TAGS
    | MAKER_LENS_TAGS
    | match_tag_codes("MaskedAreas|OpcodeList[123]|SubIFDs"),
    "crop": _CROP_TAGS,
    "pixel_aspect": _SCALE_TAGS,
}
"""For each attribute of `Raw`, the tags that encode it or are defined relative to it."""


class Calibration(dict[int, Any]):
    """A directory of `tags`, bound to the values of the `Raw` attributes that they are valid for.

    If `tags` is already bound, those that depend on an attribute that differs are omitted.
    """

    def __init__(self, tags: dict[int, Any], attributes: dict[str, Any]) -> None:
        previous_attributes = tags.attributes if isinstance(tags, Calibration) else attributes
        changed_names = (
            name for name, value in attributes.items() if value != previous_attributes[name]
        )
        stale_codes = {code for name in changed_names for code in DEPENDENT_TAGS[name]}
        super().__init__(omit_tags(tags, stale_codes))
        self.attributes: dict[str, Any] = attributes
