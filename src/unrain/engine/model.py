"""Model files: a ZIP archive of a manifest, and of each stage's weights and ONNX graphs."""

import io
import json
import zipfile
import zlib
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from unrain.engine.inputs import BINNED_KINDS, Kind
from unrain.engine.rain_score import DryThresholds
from unrain.engine.tiling import Geometry
from unrain.errors import InvalidValueError, ModelError, translate_read_errors

MODEL_FORMAT_VERSION = 2
WORKING_PIXELS = 2_200_000
ASSETS_DIRECTORY = Path(__file__).parent.parent / "assets"
SHIPPED_MODEL_PATHS = {
    "default": ASSETS_DIRECTORY / "default.unrain",
    "fast": ASSETS_DIRECTORY / "default.unrain",
    "reference": ASSETS_DIRECTORY / "default.unrain",
}
_SHIPPED_KINDS: dict[str, tuple[Kind, ...]] = {"reference": ("reference",)}
_MANIFEST_NAME = "model.json"

StageName = Literal["base", "refiner", "reference", "fusion"]
ChannelRanges = dict[str, list[list[float]]]
"""By the name of a convolution's weights, the minimum and maximum of each input channel."""


@dataclass(frozen=True)
class Graph:
    """A stage's ONNX graph for one kind of input. Its tensors are float32 ``(1, C, H, W)``."""

    content: bytes = field(repr=False)
    """A serialised ``ModelProto``, without the initializers that are in `Stage.weights`."""
    inputs: tuple[str, ...] = ("values",)
    """``values``, and ``guide`` if it takes one."""
    outputs: tuple[str, ...] = ("correction",)
    """Any of ``correction``, ``logits``, ``guide`` and ``weights``, in the graph's order."""
    ranges: ChannelRanges = field(default_factory=dict, repr=False)
    """For the convolutions that may run in int8."""


@dataclass(frozen=True)
class Stage:
    """One network: its weights, and the graphs that share them."""

    graphs: dict[Kind, Graph]
    geometry: Geometry
    weights: bytes = field(default=b"", repr=False)
    """A serialised ``ModelProto`` that holds only ``graph.initializer``."""
    bfloat16: bool = False
    """Whether the graphs may run in bfloat16."""
    training: dict[str, Any] = field(default_factory=dict, repr=False)
    """The recipe and the progress of the training run. The engine does not read this."""

    def build_onnx(self, kind: Kind) -> bytes:
        """Return the complete ONNX model for `kind`: concatenated protobuf messages merge."""
        return self.graphs[kind].content + self.weights


@dataclass(frozen=True)
class Model:
    """The contents of a model file."""

    stages: dict[StageName, Stage]
    kinds: tuple[Kind, ...]
    """The inputs that it accepts: any of ``mosaic``, ``picture`` and ``reference``."""
    working_pixels: int | None = None
    """A larger frame is binned for the base stage, and refined. None: the model has one stage."""
    dry_thresholds: DryThresholds = field(default_factory=DryThresholds)

    def __post_init__(self) -> None:
        if not self.kinds or not set(self.kinds) <= {"mosaic", "picture", "reference"}:
            raise InvalidValueError(f"kinds must be mosaic, picture or reference: {self.kinds}")
        if self.working_pixels is not None and self.working_pixels < 1:
            raise InvalidValueError(f"working_pixels must be over 0, not {self.working_pixels}")
        for kind in self.kinds:
            self._check_graphs(kind)

    def _check_graphs(self, kind: Kind) -> None:
        """Raise `InvalidValueError` if a graph is missing that an input of `kind` needs."""
        if kind == "reference":
            self._check_output("reference", kind, "correction")
            if self.has_guided_reference:
                self._check_graphs("mosaic")
                self._check_graphs("picture")
            return
        self._check_output("base", kind, "correction")
        if self.working_pixels:
            self._check_output("base", BINNED_KINDS[kind], "guide")
            self._check_output("refiner", kind, "correction")

    def _check_output(self, stage: StageName, kind: Kind, name: str) -> None:
        graphs = self.stages[stage].graphs if stage in self.stages else {}
        if kind not in graphs or name not in graphs[kind].outputs:
            raise InvalidValueError(f"no {stage} graph gives a {name} for the kind {kind}")

    @property
    def has_guided_reference(self) -> bool:
        """Whether its reference graph, which must exist, takes the other stages' corrections."""
        return "guide" in self.stages["reference"].graphs["reference"].inputs

    @cached_property
    def checksum(self) -> int:
        """The CRC-32 of its file, which tells models apart."""
        return zlib.crc32(self.to_bytes())

    @classmethod
    def load(cls, name_or_path: str | PathLike[str]) -> Self:
        """Load a shipped model by name, or a file. Raises `ModelError` or `UnreadableError`."""
        path = resolve_model_path(name_or_path)
        with translate_read_errors(path):
            if path.is_fifo():  # reading would wait for a writer
                raise ModelError("is a FIFO, not a model file")
            model = cls.from_bytes(path.read_bytes())
        return replace(model, kinds=_SHIPPED_KINDS.get(str(name_or_path), model.kinds))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                manifest = json.loads(archive.read(_MANIFEST_NAME))
                if manifest["version"] > MODEL_FORMAT_VERSION:
                    raise ModelError("made by a newer unrain; upgrade to use it")
                if manifest["version"] == 1:
                    return cls(_read_version_1_stages(archive, manifest), tuple(manifest["kinds"]))
                stages = {
                    name: _read_stage(archive, name, entry)
                    for name, entry in manifest["stages"].items()
                }
            thresholds = DryThresholds(**_convert_lists(manifest["dry_thresholds"]))
            return cls(stages, tuple(manifest["kinds"]), manifest["working_pixels"], thresholds)
        except ModelError:
            raise
        except Exception as error:  # the errors of the decompressors share no base class
            cause = "not an unrain model file, or a damaged one (`unrain export` makes them)"
            raise ModelError(cause) from error

    def to_bytes(self) -> bytes:
        manifest = asdict(self)
        members = {}
        for name, stage in manifest["stages"].items():
            members[f"{name}/weights.pb"] = stage.pop("weights")
            for kind, graph in stage["graphs"].items():
                members[f"{name}/{kind}.onnx"] = graph.pop("content")
        members[_MANIFEST_NAME] = json.dumps(
            {"version": MODEL_FORMAT_VERSION, **manifest}, separators=(",", ":")
        )
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in members.items():
                # A bare ZipInfo has a fixed date, so the same weights give the same bytes.
                archive.writestr(zipfile.ZipInfo(name), content)
        return buffer.getvalue()


def _read_stage(archive: zipfile.ZipFile, name: str, entry: dict[str, Any]) -> Stage:
    graphs = {
        kind: Graph(archive.read(f"{name}/{kind}.onnx"), **_convert_lists(graph))
        for kind, graph in entry["graphs"].items()
    }
    geometry, weights = Geometry(**entry["geometry"]), archive.read(f"{name}/weights.pb")
    return Stage(graphs, geometry, weights, entry["bfloat16"], entry["training"])


def _convert_lists(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` with its JSON arrays as tuples."""
    return {key: tuple(x) if isinstance(x, list) else x for key, x in fields.items()}


def _read_version_1_stages(
    archive: zipfile.ZipFile, manifest: dict[str, Any]
) -> dict[StageName, Stage]:
    """Return the only stage of a version 1 file, whose graphs each hold their own weights."""
    training, ranges = manifest["training"], manifest.get("ranges", {})
    has_detector = training["recipe"]["network"].get("detector", False)
    outputs = ("correction", "logits") if has_detector else ("correction",)
    graphs = {
        kind: Graph(archive.read(f"{kind}.onnx"), outputs=outputs, ranges=ranges.get(kind, {}))
        for kind in manifest["kinds"]
    }
    geometry, bfloat16 = Geometry(**manifest["geometry"]), manifest.get("bfloat16", False)
    stage = Stage(graphs, geometry, bfloat16=bfloat16, training=training)
    return {"reference" if "reference" in graphs else "base": stage}


def resolve_model_path(name_or_path: str | PathLike[str]) -> Path:
    """Return the file of a shipped model's name; any other value is a path already."""
    return SHIPPED_MODEL_PATHS.get(str(name_or_path), Path(name_or_path))
