"""The settings of a training run."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from unrain.engine.inputs import Kind
from unrain.lab.nets.shapes import Shape, UNetShape
from unrain.lab.schema import Schema

Fraction = Annotated[float, Field(ge=0, le=1)]
Zoom = Annotated[float, Field(ge=1, le=16)]


class RainRecipe(Schema):
    """The ``[rain]`` table: the distribution of the rain and of the backgrounds."""

    layers: PositiveInt = 3000
    widths: tuple[PositiveFloat, PositiveFloat] = (0.9, 7.5)
    dry_share: Fraction = 0.12
    added_share: Fraction = 0.15
    summed_share: Fraction = 0.6
    storm_share: Fraction = 0
    scenery_share: Fraction = 0
    clutter_share: Fraction = 0
    finish_share: Fraction = 0
    mined_share: Fraction = 0
    editor_share: Fraction = 0
    texture_share: Fraction = 0
    faint_share: Fraction = 0
    layered_share: Fraction = 0
    warp_share: Fraction = 0
    enlarged_share: Fraction = 0
    zoom_share: Fraction = 0
    zooms: tuple[Zoom, Zoom] = (1.15, 3)
    new_layers: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name, (low, high) in {"widths": self.widths, "zooms": self.zooms}.items():
            if low > high:
                raise ValueError(f"{name} must be in ascending order")
        return self


class Recipe(Schema):
    """A training run. `docs/training.md` describes each setting."""

    version: Literal[1]
    seed: NonNegativeInt = 0
    steps: PositiveInt = 40_000
    minutes: PositiveFloat | None = None
    batch: dict[Kind, PositiveInt] = Field(default={"mosaic": 7, "picture": 2})
    crop: PositiveInt = 160
    pair_share: Annotated[float, Field(gt=0, le=1)] | None = None
    freeze_trunk: bool = False
    buffer_steps: PositiveInt = 1
    sample_reuse: PositiveInt = 1
    optimiser: Literal["soap", "muon"] = "soap"
    learning_rate: PositiveFloat = 2.5e-3
    warmup_steps: PositiveInt = 100
    decay_share: Annotated[float, Field(gt=0, le=1)] = 0.85
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    loss_floor: PositiveFloat = 1.5e-4
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    report_steps: PositiveInt = 1000
    validation_samples: PositiveInt = 96
    network: Shape = UNetShape()
    rain: RainRecipe = RainRecipe()

    @property
    def scene_size(self) -> int:
        """The side of a sample. A refiner's is 3x3 crops, so that its base network has context."""
        return self.crop * (3 if self.network.stage == "refiner" else 1)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        kinds = set(self.network.kinds)
        if self.freeze_trunk:
            if self.network.type != "unet" or not set() < set(self.batch) <= kinds:
                raise ValueError("freeze_trunk needs a unet, and a batch of some of its kinds")
        elif set(self.batch) != kinds:
            raise ValueError("batch needs a count for each of the network's kinds, and no other")
        if self.rain.mined_share and ("picture" not in self.batch or self.network.guided):
            raise ValueError("mined_share needs a base network that takes pictures")
        if self.sample_reuse > 1 and self.buffer_steps == 1:
            raise ValueError("sample_reuse needs buffer_steps above 1")
        multiple = self.network.multiple
        if self.crop % multiple:
            raise ValueError(f"crop must be a multiple of {multiple} for this network")
        return self
