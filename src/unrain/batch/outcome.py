"""What `run_jobs` reports about each file."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from unrain.batch.removal import RemoveTask
from unrain.batch.tasks import RainSummary
from unrain.errors import UnrainError


@dataclass(frozen=True)
class Outcome:
    """A job is ``skipped`` if its output is finished. `changed` is false if no rain was found."""

    source: Path
    output: Path
    status: Literal["done", "skipped", "failed"]
    error: UnrainError | None = None
    device: str | None = None
    changed: bool | None = None
    conflict: str | None = None
    """If `output` is a numbered name, why the file that has the job's name was kept."""
    score: float | None = None
    """The rain score, from 0 to 1; a video's mean. None if no analysis ran."""
    strength: float | None = None
    """The strength that was applied; a video's mean."""
    fallback: str | None = None
    """Why a burst's frame, or the first such frame of a video, was processed without neighbours;
    or why the picture of a pair was processed without its RAW file."""
    frame_count: int | None = None
    """The number of frames of a video, or of a dump that has several."""
    fallback_count: int | None = None
    """The number of a video's frames that were processed without neighbours."""
    omitted_streams: tuple[str, ...] = ()
    """The description of each stream of a video that its output cannot hold."""
    mask: Path | None = None
    raw: Path | None = None
    """The RAW file of the pair that `source` is the picture of."""
    rain_layer: Path | None = None

    @property
    def is_dry(self) -> bool:
        """Whether the output is unchanged, other than by strength 0 or by its mask."""
        is_masked = self.mask and self.strength
        return self.changed is False and self.score is not None and not is_masked


def create_outcome(
    task: RemoveTask,
    summary: RainSummary | None = None,
    device: str | None = None,
    error: UnrainError | None = None,
) -> Outcome:
    """Return the outcome of `task`: done with `summary`, failed with `error`, or else skipped."""
    job, layer = task.job, task.layer_destination
    create = partial(Outcome, job.source, task.destination.path, mask=job.mask, raw=job.raw)
    if error:
        cause = error.cause if error.path == task.source else str(error)
        return create("failed", type(error)(cause, job.source))
    create = partial(create, rain_layer=layer.path if layer else None)
    if not summary:
        return create("skipped")
    return create(
        "done", None, device, conflict=task.destination.conflict_cause, **summary._asdict()
    )
