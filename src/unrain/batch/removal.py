"""The steps of `remove` that run where the files are: checking inputs and writing outputs."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import unrain
from unrain.batch.companions import find_mask
from unrain.batch.decoder import is_descriptor
from unrain.batch.destination import Destination, LayerDestination, read_provenance
from unrain.batch.outputs import Job, ProtectedFiles
from unrain.batch.pipeline import Task
from unrain.batch.sidecars import copy_sidecars, list_sidecars
from unrain.batch.tasks import EncodedOutput, RemoveRequest
from unrain.engine.estimate import check_strength
from unrain.engine.options import Options
from unrain.errors import InvalidValueError, UnreadableError, translate_read_errors
from unrain.io.dump import Dump
from unrain.io.provenance import Fingerprint, Provenance
from unrain.io.read import count_dump_frames
from unrain.photo.formats import MOSAIC_FORMATS, Format, get_output_format


def describe_settings(
    model_digest: str,
    engine_options: Options,
    strength: float,
    dump: Dump | None,
    burst: bool = False,
) -> Provenance:
    """Return the part of an output's provenance that does not depend on its inputs."""
    options = {"strength": strength, **asdict(engine_options), **(asdict(dump) if dump else {})}
    options |= {"burst": True} if burst else {}
    del options["device"]  # devices agree within rounding, and each worker chooses its own
    text = " ".join(f"{name}={_format_value(value)}" for name, value in options.items())
    return Provenance(unrain.__version__, model_digest, text)


def _format_value(value: Any) -> str:
    """Return `value` as text that is equal for equal numbers of any type, such as 1 and 1.0."""
    if value is None or isinstance(value, str | bool):
        return str(value)
    return ",".join(f"{number:.9g}" for number in np.ravel(value).astype(float))


class RemoveTask(Task):
    """`inputs` is a source and an optional reference; the output is a version of the last."""

    def __init__(
        self,
        job: Job,
        inputs: Sequence[Path],
        strength: float,
        settings: Provenance,
        protected_files: ProtectedFiles,
        overwrite: bool,
        dump: Dump | None = None,
    ) -> None:
        super().__init__(tuple(inputs))
        self.job, self.strength, self.dump = job, strength, dump
        self.settings, self.protected_files, self.overwrite = settings, protected_files, overwrite
        self.source = self.inputs[-1 if job.raw else 0]
        """The one of `inputs` that is the source of `job`."""
        arguments = (job, inputs, settings, protected_files, overwrite)
        self.destination = Destination(*arguments)
        self.layer_destination = LayerDestination(*arguments) if job.rain_layer else None

    def check_output_format(self) -> None:
        if get_output_format(self.job.output) is Format.RAW and not (
            self.dump and count_dump_frames(self.source, self.dump)
        ):
            raise InvalidValueError("only a sensor dump, described by `dump`, is written as raw")

    def check_inputs_unchanged(self) -> None:
        destination = self.destination
        for fingerprint in filter(None, [*destination.fingerprints, destination.mask_fingerprint]):
            if not Fingerprint(fingerprint.path).matches(fingerprint.digest, fingerprint.stamp):
                raise UnreadableError("changed while it was processed", fingerprint.path)

    def prepare_inputs(self) -> bool:
        check_strength(self.strength)
        self.check_output_format()
        layer_provenance = self._prepare_layer()
        if self.destination.choose_path() or layer_provenance:
            job, provenance = self.job, self.destination.build_provenance()
            is_guided = job.mask and len(self.inputs) > 1
            self.request = RemoveRequest(
                self.inputs,
                job.output,
                self.strength,
                provenance,
                job.mask,
                layer_provenance,
                is_paired=bool(job.raw),
                dump=self.dump,
                mask_partner=self.inputs[0] if is_guided else job.mask_partner,
            )
            return True
        if list_sidecars(self.inputs[-1]):  # a run may have ended between an output and these
            record, _ = read_provenance(self.destination.path)
            is_raw = len(self.inputs) > 1 or bool(record and record.source_kind == "mosaic")
            developed = is_raw and get_output_format(self.job.output) not in MOSAIC_FORMATS
            copy_sidecars(self.inputs[-1], self.destination.path, developed=developed)
        return False

    def write_result(self, result: EncodedOutput) -> bool:
        self.check_inputs_unchanged()
        is_written = self.destination.write_content(result.content, result.is_copy)
        copy_sidecars(self.inputs[-1], self.destination.path, developed=result.developed)
        if self.layer_destination and result.rain_layer:
            is_written |= self.layer_destination.write_content(result.rain_layer, is_copy=False)
        return is_written

    def _prepare_layer(self) -> Provenance | None:
        """Return the provenance of the rain layer, if one must be written."""
        if not (layer := self.layer_destination):
            return None
        layer.fingerprints = self.destination.fingerprints  # so that each input is hashed once
        layer.neighbours = self.destination.neighbours
        return layer.build_provenance() if layer.choose_path() else None


def check_options(
    jobs: Sequence[Job],
    *,
    reference: Path | None,
    scheduler: str | None = None,
    burst: bool = False,
    rain_layer: bool = False,
) -> None:
    """Raise `InvalidValueError` if these arguments of `run_jobs` cannot be combined."""
    if burst and reference:
        raise InvalidValueError("`burst` cannot be combined with `reference`, which is of one shot")
    if burst and scheduler:
        raise InvalidValueError("`burst` cannot be combined with `scheduler`; a burst runs locally")
    if rain_layer and jobs and all(job.is_video for job in jobs):
        raise InvalidValueError("is a video, and `rain_layer` is for photos", jobs[0].source)
    for job in jobs:
        if job.raw and (burst or reference):
            name = "burst" if burst else "reference"
            raise InvalidValueError(f"`pairs` cannot be combined with `{name}`")
        if job.is_video and reference:
            raise InvalidValueError("is a video, and `reference` needs a RAW file", job.source)
        if job.is_video and scheduler:
            raise InvalidValueError("is a video, which runs locally; omit `scheduler`", job.source)


def find_protected_files(
    jobs: Sequence[Job], reference: Path | None, model_path: Path | None
) -> ProtectedFiles:
    """Return the files that a run of `jobs` reads, and those that were only named as inputs."""
    photos = {job.source for job in jobs} | ({reference} if reference else set())
    sidecars = (sidecar for photo in photos for sidecar in list_sidecars(photo))
    ignored_paths = (path for paths in {job.ignored_inputs for job in jobs} for path in paths)
    companions = (
        path
        for job in jobs
        for path in (job.mask, find_mask(job.source), job.mask_partner, job.raw)
    )
    return ProtectedFiles([*photos, *sidecars, *companions, *ignored_paths, model_path])


@contextmanager
def spool_input(path: Path) -> Iterator[Path]:
    """Yield `path`, or a temporary copy if it is a descriptor, which can be read only once."""
    if not is_descriptor(path) or not (os.path.isfile(path) or path.is_fifo()):
        yield path
        return
    with TemporaryDirectory() as directory:
        copy = Path(directory, path.name)
        with translate_read_errors(path), path.open("rb") as file, copy.open("wb") as target:
            shutil.copyfileobj(file, target)
            copy.chmod(stat.S_IMODE(path.stat().st_mode) if os.path.isfile(path) else 0o666)
        yield copy
