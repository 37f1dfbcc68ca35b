"""A synthesised set on disk: its manifest, and the paths of each sample's files."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from unrain.lab.schema import Schema
from unrain.score.layout import PARAMETERS_DIRECTORY_NAME, RENDERED_DIRECTORY_NAME

MANIFEST_NAME = "set.json"
Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


class Settings(Schema):
    """These settings and the source photos determine every byte of a set."""

    seed: NonNegativeInt = 0
    isp: str = "simple"
    angles: PositiveInt = 4
    shrink: PositiveInt = 1
    split: Annotated[tuple[NonNegativeInt, ...], Field(min_length=3, max_length=3)] = (90, 5, 5)
    """The relative sizes of `SPLITS`."""

    @model_validator(mode="after")
    def _check_split(self) -> Self:
        if not any(self.split):
            raise ValueError("`split` needs at least one value above 0")
        return self


class Sample(NamedTuple):
    """The files of one sample. `parameters` is written last, and marks it as complete."""

    rainy: Path
    clean: Path
    rainy_rendered: Path
    clean_rendered: Path
    streaks: Path
    parameters: Path


class Manifest(Schema):
    version: Literal[1] = 1
    settings: Settings
    sources: dict[str, Split]
    """Each source photo's name, and the split that all its samples are in."""

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls.read_json(directory / MANIFEST_NAME)

    def list_samples(self, directory: Path, source: str) -> list[Sample]:
        split = directory / self.sources[source]
        return [
            Sample(
                split / "rainy" / f"{name}.dng",
                split / "clean" / f"{name}.dng",
                split / RENDERED_DIRECTORY_NAME / "rainy" / f"{name}.png",
                split / RENDERED_DIRECTORY_NAME / "clean" / f"{name}.png",
                split / "streaks" / f"{name}.png",
                split / PARAMETERS_DIRECTORY_NAME / f"{name}.json",
            )
            for name in (f"{source}-{angle}" for angle in range(self.settings.angles))
        ]

    def list_complete_samples(self, directory: Path, split: Split) -> list[Sample]:
        sources = (source for source in self.sources if self.sources[source] == split)
        samples = (sample for source in sources for sample in self.list_samples(directory, source))
        return [sample for sample in samples if sample.parameters.exists()]
