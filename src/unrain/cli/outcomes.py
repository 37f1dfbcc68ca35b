"""What `unrain remove` prints about its files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from unrain.cli import console

if TYPE_CHECKING:  # these import NumPy
    from unrain.batch.outcome import Outcome
    from unrain.batch.outputs import Job

_JSON_FIELDS = (
    *("status", "device", "changed", "score", "strength"),
    *("fallback", "frame_count", "fallback_count", "omitted_streams"),
)
_PATH_FIELDS = ("mask", "raw", "rain_layer")
_TOTAL_NAMES = ("done", "dry", "skipped", "failed")


class OutcomePrinter:
    """Prints the outcomes of the non-empty `jobs`, according to the command's options."""

    def __init__(
        self, jobs: Sequence["Job"], as_json: bool, assume_rain: bool, device: str
    ) -> None:
        self.outcomes: list[Outcome] = []
        self._jobs_by_source = {job.source: job for job in jobs}
        self._ignored_paths = jobs[0].ignored_inputs
        self._as_json, self._device = as_json, device
        self._assume_rain = assume_rain

    def print_ignored_inputs(self) -> None:
        if (paths := self._ignored_paths) and not self._as_json:
            names = ", ".join(map(str, sorted(paths)[:3])) + ", ..." * (len(paths) > 3)
            console.print_message(f"ignored, because named like an output: {names}")

    def add_outcome(self, outcome: "Outcome") -> None:
        """Record `outcome`, and print its error, or its output and notes."""
        self.outcomes.append(outcome)
        if outcome.error:
            console.print_errors(outcome.error)
        elif outcome.status == "done" and not self._as_json:
            console.print_lines(*filter(None, (outcome.output, outcome.rain_layer)))
            if outcome.conflict:
                kept_path = self._jobs_by_source[outcome.source].output
                console.print_message(f"{kept_path}: kept; it {outcome.conflict}")
            for note in self._list_notes(outcome):
                console.print_message(f"{outcome.source}: {note}")

    def print_summary(self, elapsed_seconds: float, *, is_batch: bool) -> None:
        """Print the JSON, or else the totals if `is_batch`, or several files, or a skipped one."""
        if self._as_json:
            console.print_json({"files": list(map(_build_record, self.outcomes))})
            return
        devices = sorted({outcome.device for outcome in self.outcomes if outcome.device})
        if devices and (self._device != "auto" or devices != ["cpu"]):
            console.print_message(f"ran on {' and '.join(devices)}")
        counts = Counter("dry" if x.is_dry else x.status for x in self.outcomes)
        if is_batch or len(self.outcomes) > 1 or counts["skipped"]:
            totals = ", ".join(f"{counts[name]} {name}" for name in _TOTAL_NAMES)
            hint = " (--overwrite replaces finished outputs)" if counts["skipped"] else ""
            console.print_message(f"{totals} in {_format_duration(elapsed_seconds)}{hint}")

    def _list_notes(self, outcome: "Outcome") -> Iterator[str]:
        if outcome.mask:
            yield f"used the mask {outcome.mask}"
        if outcome.is_dry:
            hint = "" if self._assume_rain else "; --assume-rain treats it all the same"
            yield f"no rain found{hint}"
        if outcome.fallback_count:
            counts = f"{outcome.fallback_count} of {outcome.frame_count} frames"
            yield f"{counts} were processed without neighbours; the first: {outcome.fallback}"
        elif outcome.fallback:
            yield f"processed without {outcome.raw or 'neighbours'}: {outcome.fallback}"
        if outcome.omitted_streams:
            yield f"the output cannot hold {', '.join(outcome.omitted_streams)}"


def _format_duration(seconds: float) -> str:
    minutes, whole_seconds = divmod(round(seconds), 60)
    return f"{minutes} min {whole_seconds} s" if minutes else f"{seconds:.1f} s"


def _build_record(outcome: "Outcome") -> dict[str, object]:
    return {
        "input": str(outcome.source),
        "output": None if outcome.error else str(outcome.output),
        **{name: getattr(outcome, name) for name in _JSON_FIELDS},
        **{name: str(path) if (path := getattr(outcome, name)) else None for name in _PATH_FIELDS},
        "error": console.format_cause(outcome.error) if outcome.error else None,
    }
