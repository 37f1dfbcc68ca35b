"""The ``[network]`` table of a recipe. Its `type` selects one of these schemas."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from unrain.engine.inputs import Kind
from unrain.engine.model import StageName
from unrain.lab.schema import Schema

Backbone = Literal["resn", "rdn", "rcan", "imdn"]
Size = Literal["published", "small"]
_BaseKind = Literal["mosaic", "picture", "binned"]


class Levels(Schema):
    """A U-Net's trunk, from its finest level to its coarsest."""

    widths: tuple[PositiveInt, ...] = (24, 32, 64, 96)
    encoder_blocks: tuple[NonNegativeInt, ...] = (1, 1, 1, 2)
    decoder_blocks: tuple[NonNegativeInt, ...] = (1, 1, 1)

    @model_validator(mode="after")
    def _check_level_counts(self) -> Self:
        if not len(self.widths) == len(self.encoder_blocks) == len(self.decoder_blocks) + 1:
            raise ValueError("encoder_blocks needs one entry per width, decoder_blocks one less")
        return self

    @property
    def multiple(self) -> int:
        """The required divisor of an input's height and width."""
        return 1 << len(self.widths)


COLOUR_LEVELS: dict[Size, Levels] = {
    "published": Levels(widths=(32, 64, 128), encoder_blocks=(1, 1, 1), decoder_blocks=(1, 1)),
    "small": Levels(widths=(16, 24, 32), encoder_blocks=(1, 1, 1), decoder_blocks=(1, 0)),
}


class UNetShape(Levels):
    """A base network."""

    stage: ClassVar[StageName] = "base"
    guided: ClassVar[bool] = False

    type: Literal["unet"] = "unet"
    kinds: Annotated[tuple[_BaseKind, ...], Field(min_length=1)] = ("mosaic", "picture")
    detector: bool = False
    """Whether it also outputs logits of rain for each cell."""
    biases: bool = True
    """Whether the trunk's convolutions have biases. Without them a GPU step is faster."""


class RefinerShape(Levels):
    """The network that runs at full size, guided by a base network."""

    stage: ClassVar[StageName] = "refiner"
    guided: ClassVar[bool] = True
    kinds: ClassVar[tuple[Kind, ...]] = ("mosaic", "picture")
    detector: ClassVar[bool] = False
    biases: ClassVar[bool] = True

    type: Literal["refiner"] = "refiner"
    widths: tuple[PositiveInt, ...] = (16, 32, 64)
    encoder_blocks: tuple[NonNegativeInt, ...] = (1, 1, 2)
    decoder_blocks: tuple[NonNegativeInt, ...] = (1, 1)


class FusionShape(Levels):
    """The network that weighs a frame against its neighbours, all derained by a base network."""

    stage: ClassVar[StageName] = "fusion"
    guided: ClassVar[bool] = True
    kinds: ClassVar[tuple[Kind, ...]] = ("burst",)

    type: Literal["fusion"] = "fusion"
    widths: tuple[PositiveInt, ...] = (24, 32, 48, 64)
    encoder_blocks: tuple[NonNegativeInt, ...] = (1, 1, 1, 1)
    decoder_blocks: tuple[NonNegativeInt, ...] = (1, 1, 0)


class JorrrpShape(Schema):
    """The paper's network. The defaults are its full model."""

    guided: ClassVar[bool] = False

    type: Literal["jorrrp"] = "jorrrp"
    backbone: Backbone = "resn"
    size: Size = "published"
    source: Literal["raw", "rgb"] = "raw"
    packing: Literal["first", "last", "none"] = "first"
    """Whether 2x2 cells are packed before the detail layer is taken, after it, or not at all."""
    colour_branch: bool = True
    fusion: bool = True

    @model_validator(mode="after")
    def _check_packing(self) -> Self:
        if self.source == "raw" and self.packing != "first":
            raise ValueError("a RAW source must be packed first, or its colours would mix")
        return self

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return ("reference",) if self.source == "raw" else ("picture",)

    @property
    def stage(self) -> StageName:
        return "reference" if self.source == "raw" else "base"

    @property
    def multiple(self) -> int:
        return COLOUR_LEVELS[self.size].multiple


class JorderShape(Schema):
    """The JORDER baseline."""

    stage: ClassVar[StageName] = "base"
    guided: ClassVar[bool] = False
    kinds: ClassVar[tuple[Kind, ...]] = ("picture",)
    multiple: ClassVar[int] = 2

    type: Literal["jorder"] = "jorder"
    size: Size = "published"


class ReferenceShape(Schema):
    """JoRRRP's colour branch on a trained, frozen estimator of rain."""

    stage: ClassVar[StageName] = "reference"
    kinds: ClassVar[tuple[Kind, ...]] = ("reference",)

    type: Literal["reference"] = "reference"
    guided: bool = False
    """Whether a model's other stages estimate the rain. Otherwise its own `rain` branch does."""
    rain: Levels = Levels()
    detector: bool = False
    """Whether the rain branch keeps its detector."""
    colour: Levels = Levels(widths=(24, 32, 48), encoder_blocks=(1, 1, 1), decoder_blocks=(1, 0))

    @property
    def multiple(self) -> int:
        return max(self.colour.multiple, 4, 0 if self.guided else self.rain.multiple)


def _add_default_type(shape: Any) -> Any:
    return {"type": "unet"} | shape if isinstance(shape, dict) else shape


Shape = Annotated[
    UNetShape | RefinerShape | FusionShape | JorrrpShape | JorderShape | ReferenceShape,
    Field(discriminator="type"),
    BeforeValidator(_add_default_type),
]
