"""Choosing the file that an output is written to, by the provenance of the files that exist."""

import filecmp
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from unrain.batch.companions import LAYER_OPTION, is_rain_layer
from unrain.batch.headers import read_header
from unrain.batch.outputs import Job, ProtectedFiles, list_numbered_paths
from unrain.errors import OutputError, OutputExistsError, UnreadableError
from unrain.io.files import StagedFile, open_regular_file, write_atomically
from unrain.io.provenance import Fingerprint, Provenance

_MAX_RECORD_SIZE = 2**16
_MASK_OPTION = " mask="
"""In `Provenance.options`, it is followed by the digest of the mask file, and is last."""


class Conflict(NamedTuple):
    """Why an existing file is not the finished output."""

    cause: str
    has_same_source: bool | None = None
    """None if the file has no provenance."""


class Destination:
    """The paths that the output of a job may have. `path` is the one that is chosen."""

    def __init__(
        self,
        job: Job,
        inputs: Sequence[Path],
        settings: Provenance,
        protected_files: ProtectedFiles,
        overwrite: bool,
    ) -> None:
        """`inputs` is a source and an optional reference; `settings` is without their digests."""
        self.path = job.output
        self.conflict_cause: str | None = None
        """Why the job's own output path was kept, if `path` is another."""
        self.neighbours: Fingerprint | None = None
        """In a burst, the frames that the output depends on."""
        self._job, self._inputs, self._settings = job, inputs, settings
        self._protected_files, self._overwrite = protected_files, overwrite
        self._is_replacing = False

    @cached_property
    def fingerprints(self) -> list[Fingerprint]:
        return [Fingerprint(path) for path in self._inputs]

    @cached_property
    def mask_fingerprint(self) -> Fingerprint | None:
        return Fingerprint(self._job.mask) if self._job.mask else None

    def build_provenance(self) -> Provenance:
        provenance = self._settings.add_inputs(*self.fingerprints)
        if mask := self.mask_fingerprint:
            provenance = replace(
                provenance, options=provenance.options + _MASK_OPTION + mask.digest
            )
        return provenance.add_neighbours(self.neighbours) if self.neighbours else provenance

    def find_conflict(self, path: Path) -> Conflict | None:
        """Return why the existing file `path` is not this output, or None if it is."""
        provenance, is_intact = read_provenance(path)
        source, *references = self.fingerprints
        if not provenance:
            return Conflict("is empty, damaged, or has no record of its source")
        if not provenance.has_source(source):
            if references and provenance.has_source(*references):
                return Conflict("was made without the RAW file", True)
            if provenance.has_reference(self.fingerprints[-1]):
                return Conflict(f"was made with {'another' if references else 'a'} RAW file", True)
            return Conflict("was made from another photo", False)
        if not is_intact:
            return Conflict("is truncated or was modified", True)
        options, _, mask_digest = provenance.options.partition(_MASK_OPTION)
        mask = self.mask_fingerprint
        if mask and not mask_digest:
            return Conflict("was made without the mask", True)
        for name, is_equal in {
            "another mask" if mask else "a mask": mask_digest == (mask.digest if mask else ""),
            "other options": options == self._settings.options,
            "another model": provenance.model_digest == self._settings.model_digest,
            "another version of unrain": provenance.version == self._settings.version,
            "another reference": provenance.has_reference(*references),
            "other neighbouring frames": provenance.has_neighbours(self.neighbours),
        }.items():
            if not is_equal:
                return Conflict(f"was made with {name}", True)
        return None

    def choose_path(self, content: bytes | Path | None = None) -> bool:
        """Set `path`, and return whether it must be written. If not, it is the finished output.

        A file that equals `content`, or the file of that path, is finished too.
        Raises `OutputError` if no path is allowed.
        """
        paths, conflicts = self._list_paths(), {}
        for path in filter(os.path.lexists, paths):
            conflict = self.find_conflict(path)
            if not self._overwrite and (not conflict or _has_content(path, content)):
                self.path = path
                return False
            conflicts[path] = conflict
        replaceable_paths = self._list_replaceable_paths(conflicts) if self._overwrite else []
        for path in [*replaceable_paths, *(path for path in paths if path not in conflicts)]:
            self._protected_files.check_output(path)
            self.path, self._is_replacing = path, path in conflicts
            conflict = conflicts.get(paths[0]) if path != paths[0] else None
            self.conflict_cause = conflict.cause if conflict else None
            return True
        self._protected_files.check_output(paths[0])
        cause = f"already exists and {(conflicts[paths[0]] or Conflict('')).cause}"
        hint = "its numbered names are taken too" if len(paths) > 1 else "`overwrite` replaces it"
        raise OutputExistsError(f"{cause} ({hint})", paths[0])

    def write_content(self, content: bytes, is_copy: bool) -> bool:
        """Write `content` to `path`, chosen again; return False if it was finished already.

        `is_copy` is whether `content` is an input's or a dump, without the provenance.
        """

        def write_file(path: Path, *, overwrite: bool) -> None:
            write_atomically(path, content, overwrite=overwrite, sources=self._inputs)

        return self._write_output(content, write_file, is_copy)

    def publish_file(self, staged_file: StagedFile, is_copy: bool) -> bool:
        """As `write_content`, for the content of `staged_file`."""
        staged_file.file.flush()
        return self._write_output(staged_file.path, staged_file.publish, is_copy)

    def _write_output(
        self, content: bytes | Path, write: Callable[..., None], is_copy: bool
    ) -> bool:
        while must_write := self.choose_path(content):
            with suppress(OutputExistsError):  # another run has taken the name since the choice
                write(self.path, overwrite=self._is_replacing)
                break
        with suppress(OutputError, OSError):  # without a record, the next run computes it again
            self._update_record(is_copy)
        return must_write

    def _update_record(self, is_copy: bool) -> None:
        """Write the hidden record of `path` if it `is_copy`; otherwise remove an outdated one."""
        record_path = _get_record_path(self.path)
        self._protected_files.check_output(record_path)
        if is_copy:
            record = replace(self.build_provenance(), copy_stamp=Fingerprint(self.path).stamp)
            write_atomically(record_path, record.build_packet(), sources=self._inputs)
        else:
            record_path.unlink(missing_ok=True)

    def _list_paths(self) -> list[Path]:
        output = self._job.output
        return list_numbered_paths(output) if self._job.is_default_name else [output]

    def _list_replaceable_paths(self, conflicts: dict[Path, Conflict | None]) -> list[Path]:
        """Return the keys of `conflicts` that `overwrite` may replace, in order of preference."""
        if not self._job.is_default_name:
            return list(conflicts)
        paths = [path for path, conflict in conflicts.items() if not conflict]
        for path, conflict in conflicts.items():
            if conflict and conflict.has_same_source:
                paths.append(path)
        if (conflict := conflicts.get(self._job.output)) and conflict.has_same_source is None:
            paths.append(self._job.output)
        return paths


class LayerDestination(Destination):
    """The destination of the rain layer of `job`. It replaces only a layer of the same photo."""

    def __init__(
        self,
        job: Job,
        inputs: Sequence[Path],
        settings: Provenance,
        protected_files: ProtectedFiles,
        overwrite: bool,
    ) -> None:
        assert job.rain_layer
        job = job._replace(output=job.rain_layer, is_default_name=True)
        settings = replace(settings, options=settings.options + LAYER_OPTION)
        super().__init__(job, inputs, settings, protected_files, overwrite)

    def find_conflict(self, path: Path) -> Conflict | None:
        if not is_rain_layer(path):
            return Conflict("is not a rain layer", False)
        return super().find_conflict(path)


def _get_record_path(output: Path) -> Path:
    """Return the hidden file that holds the provenance of `output`, a copy of an input."""
    return output.with_name(f".{output.name}.xmp")


def read_provenance(output: Path) -> tuple[Provenance | None, bool]:
    """Return the provenance of the file `output`, and whether that file is intact."""
    record = None
    with suppress(UnreadableError), open_regular_file(_get_record_path(output)) as file:
        if record := Provenance.parse_packet(file.read(_MAX_RECORD_SIZE)):
            digest = record.reference_digest or record.source_digest
            if Fingerprint(output).matches(digest, record.copy_stamp):
                return record, True
    header = read_header(output)
    header_provenance = Provenance.parse_packet(header.packet)
    return (header_provenance, header.is_complete) if header_provenance else (record, False)


def _has_content(path: Path, content: bytes | Path | None) -> bool:
    if content is None:
        return False
    with suppress(UnreadableError), open_regular_file(path) as file:
        if isinstance(content, Path):
            return filecmp.cmp(path, content, shallow=False)
        return os.fstat(file.fileno()).st_size == len(content) and file.read() == content
    return False
