"""The rows that `reproduce` trains, and the size of each job."""

from typing import Literal, NamedTuple

from unrain.lab.nets.shapes import Backbone, JorderShape, JorrrpShape, Size
from unrain.lab.recipe import Recipe
from unrain.lab.schema import Schema

BACKBONES: dict[Backbone, str] = {"resn": "ResN", "rdn": "RDN", "rcan": "RCAN", "imdn": "IMDN"}
VARIANTS = {
    "only-rgb": ("only rgb input", JorrrpShape(source="rgb", packing="none", colour_branch=False)),
    "no-colour": ("w/o color branch", JorrrpShape(colour_branch=False)),
    "no-pack": ("w/o RAW input, w/o pack", JorrrpShape(source="rgb", packing="none")),
    "pack-dc": ("w/o RAW input, pack+DC", JorrrpShape(source="rgb")),
    "dc-pack": ("w/o RAW input, DC+pack", JorrrpShape(source="rgb", packing="last")),
    "no-fusion": ("w/o feature fusion", JorrrpShape(fusion=False)),
    "full": ("full model", JorrrpShape()),
}
"""The title and the shape of each row of Table 1, in its order."""
COMPARED_MODELS = ("only-rgb", "pack-dc", "full")
"""Table 2's variants. With ResN they are trained from several seeds."""
TEST_ISPS = ("simple", "demosaic", "exposure", "tone")
_TABLE_3_MODELS = {"resn-only-rgb", "resn-full", "rdn-only-rgb", "rdn-full"}


class Row(NamedTuple):
    """One network to train and score."""

    model: str
    seed: int
    shape: JorrrpShape | JorderShape

    @property
    def name(self) -> str:
        return f"{self.model}-{self.seed}"

    @property
    def isps(self) -> tuple[str, ...]:
        return TEST_ISPS if self.seed == 0 and self.model in _TABLE_3_MODELS else TEST_ISPS[:1]


class Preset(Schema):
    """The settings that all rows of a reproduction share."""

    size: Size
    steps: int
    batch: int
    crop: int
    learning_rate: float
    precision: Literal["float32", "bfloat16"]
    seeds: int
    most_photos: int
    """A larger directory is subsampled evenly to this count."""
    split: tuple[int, int, int]
    shrink: int
    """The downscaling factor for directories with camera RAW files."""
    test_angles: int

    def list_rows(self) -> list[Row]:
        """Return the rows in execution order: all tables at seed 0, then the other seeds."""

        def make_row(backbone: Backbone, variant: str, seed: int = 0) -> Row:
            shape = VARIANTS[variant][1].model_copy(
                update={"backbone": backbone, "size": self.size}
            )
            return Row(f"{backbone}-{variant}", seed, shape)

        return [
            *(make_row("resn", variant) for variant in VARIANTS),
            *(
                make_row(name, variant)
                for name in list(BACKBONES)[1:]
                for variant in COMPARED_MODELS
            ),
            Row("jorder", 0, JorderShape(size=self.size)),
            *(
                make_row("resn", variant, seed)
                for seed in range(1, self.seeds)
                for variant in COMPARED_MODELS
            ),
        ]

    def make_recipe(self, row: Row) -> Recipe:
        return Recipe(
            version=1,
            seed=row.seed,
            steps=self.steps,
            batch={row.shape.kinds[0]: self.batch},
            crop=self.crop,
            learning_rate=self.learning_rate,
            warmup_steps=200,
            loss_floor=1e-5,
            precision=self.precision,
            validation_samples=16 * self.batch,
            network=row.shape,
        )


PRESETS = {
    "paper": Preset(
        size="published",
        steps=100_000,
        batch=16,
        crop=128,
        learning_rate=5e-4,
        precision="bfloat16",
        seeds=3,
        most_photos=2000,
        split=(90, 5, 5),
        shrink=4,
        test_angles=4,
    ),
    "small": Preset(
        size="small",
        steps=12_000,
        batch=4,
        crop=96,
        learning_rate=3e-3,
        precision="float32",
        seeds=3,
        most_photos=400,
        split=(98, 2, 0),
        shrink=2,
        test_angles=2,
    ),
    "smoke": Preset(
        size="small",
        steps=2,
        batch=2,
        crop=32,
        learning_rate=3e-3,
        precision="float32",
        seeds=1,
        most_photos=3,
        split=(2, 1, 0),
        shrink=2,
        test_angles=1,
    ),
}
