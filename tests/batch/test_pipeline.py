"""The per-file pipeline on directories, and its failure modes."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from scenes import add_rain, make_scene, read_directory, run_command, run_python, to_raw

import unrain

UNRAIN_COMMAND = [sys.executable, "-m", "unrain"]


def parse_statuses(result):
    records = json.loads(result.stdout)["files"]
    return {Path(record["input"]).name: record["status"] for record in records}


@pytest.mark.parametrize(
    ("statement", "cause"),
    [("ctypes.string_at(0)", "the decoder crashed"), ("[][1]", "unexpected IndexError")],
)
def test_decoder_crash_fails_only_its_file(input_directory, monkeypatch, statement, cause):
    (input_directory.parent / "sitecustomize.py").write_text(
        f"import ctypes, rawpy\nrawpy.RawPy = lambda: {statement}"
    )
    (input_directory / "day/c.dng").write_bytes((input_directory / "a.DNG").read_bytes())
    (input_directory / "day/d.jpg").write_bytes((input_directory / "day/b.jpg").read_bytes())
    monkeypatch.setenv("PYTHONPATH", str(input_directory.parent), prepend=os.pathsep)
    result = run_command("remove", input_directory, "--json")
    assert parse_statuses(result) == {
        "a.DNG": "failed",
        "b.jpg": "done",
        "c.dng": "failed",
        "d.jpg": "done",
    }
    assert (result.returncode, result.stderr.count("\n"), result.stderr.count(cause)) == (1, 2, 2)


def test_unlistable_directory_fails_only_its_job(input_directory, derainer, monkeypatch):
    monkeypatch.setattr(
        sys, "path", [*sys.path, input_directory]
    )  # the decoder must accept a Path here

    def scan_directory(path, real_scandir=os.scandir):
        if Path(path).name == "day":
            raise PermissionError(13, "Permission denied", str(path))
        return real_scandir(path)

    monkeypatch.setattr(os, "scandir", scan_directory)
    outcomes = unrain.run_jobs(
        derainer, unrain.plan([input_directory], input_directory.parent / "out", None)
    )
    assert {o.source.name: o.status for o in outcomes} == {"a.DNG": "done", "day": "failed"}


def test_damaged_photo_fails_and_other_files_are_ignored(input_directory):
    (input_directory / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(20))
    (input_directory / ".thumbnails").mkdir()
    for name in ("a.pp3", "a.THM", "clip.MOV", ".DS_Store", "._a.DNG", ".thumbnails/a.jpg"):
        (input_directory / name).write_bytes(b"x")
    result = run_command("remove", input_directory, "--json")
    assert parse_statuses(result) == {"a.DNG": "done", "b.jpg": "done", "phone.HEIC": "failed"}
    assert "truncated or damaged HEIC" in result.stderr


@pytest.mark.parametrize("name", ["雨 é.JpEg", "-x 'y'.JPG", os.fsdecode(b"caf\xe9.jpg")])
def test_remove_accepts_special_characters_in_names(input_directory, name):
    (input_directory / "day/b.jpg").rename(input_directory / "day" / name)
    assert run_command("remove", input_directory / "day").returncode == 0
    assert (input_directory / "day" / name.replace(".", "-unrain.")).exists()


def test_earlier_outputs_are_excluded_from_inputs(input_directory):
    for _ in range(2):
        run_command("remove", *input_directory.glob("*.*"))
        result = run_command("remove", input_directory, "-o", input_directory / "dry", "--json")
    assert parse_statuses(result) == {"a.DNG": "skipped", "b.jpg": "skipped"}
    assert {p.name for p in input_directory.rglob("*-unrain*")} == {"a-unrain.dng", "b-unrain.jpg"}


def test_terminal_shows_progress_bar_and_summary(input_directory):
    controller, terminal = pty.openpty()
    subprocess.run(
        [*UNRAIN_COMMAND, "remove", input_directory],
        stderr=terminal,
        env={**os.environ, "TERM": "xterm"},
    )
    os.write(terminal, b"\0")
    terminal_output = b""
    while not terminal_output.endswith(b"\0"):
        terminal_output += os.read(controller, 2**16)
    assert b"Removing rain" in terminal_output
    assert b"2 done, 0 dry, 0 skipped, 0 failed in " in terminal_output


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_during_write_leaves_no_partial_output(input_directory, signal_number):
    program = f"""
import os, unrain.cli
calls = iter([os.fsync, lambda descriptor: os.kill(os.getpid(), {signal_number})])
os.fsync = lambda descriptor: next(calls)(descriptor)
unrain.cli.main()
"""
    command = [
        sys.executable,
        "-c",
        program,
        "remove",
        input_directory,
        "-o",
        input_directory.parent / "out",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == (-9 if signal_number == signal.SIGKILL else 128 + signal_number)
    assert "Traceback" not in result.stderr
    remaining_names = [
        name
        for name in read_directory(input_directory.parent / "out")
        if "/." not in name or signal_number != signal.SIGKILL
    ]
    assert remaining_names == ["a-unrain.dng"]
    second_run = run_command(
        "remove", input_directory, "-o", input_directory.parent / "out", "--json"
    )
    assert parse_statuses(second_run) == {"a.DNG": "skipped", "b.jpg": "done"}


def test_file_size_limit_leaves_no_partial_output(input_directory):
    result = subprocess.run(
        [
            *UNRAIN_COMMAND,
            "remove",
            input_directory,
            "-o",
            input_directory.parent / "out",
            "--json",
        ],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
    )
    assert parse_statuses(result) == {"a.DNG": "failed", "b.jpg": "done"}
    assert list(read_directory(input_directory.parent / "out")) == ["day/b-unrain.jpg"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_constant_over_500_files(tmp_path):
    for i in range(20):
        linear = add_rain(make_scene(130 + 5 * i, 200 - 3 * i))
        unrain.write(to_raw(linear), tmp_path / f"{i}.{'dng' if i % 2 else 'jpg'}")
    (tmp_path / "bad.dng").write_bytes((tmp_path / "1.dng").read_bytes()[:-900])
    program = """
import os, sys, unrain
from pathlib import Path
jobs, outcomes = (unrain.plan([Path(sys.argv[1])], None, None) * 24)[:500], []
for outcome in unrain.run_jobs(unrain.Derainer("fast"), jobs, overwrite=True):
    outcomes.append(outcome)
    if len(outcomes) in (100, 500):
        pids = [os.getpid(), *Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()]
        print(sum(4096 * int(Path(f"/proc/{p}/statm").read_text().split()[1]) for p in pids))
"""
    early_rss, late_rss = map(int, run_python(program, tmp_path).split())
    assert late_rss - early_rss < 5e6  # the 400 photos between the samples total 25 MB


@pytest.mark.parametrize("piped", [True, False])
def test_remove_reads_standard_input(input_directory, piped):
    with (input_directory / "a.DNG").open("rb") as file:
        stdin_options = {"input": file.read()} if piped else {"stdin": file}
        subprocess.run(
            [*UNRAIN_COMMAND, "remove", "/dev/stdin", "-o", input_directory / "b.dng"],
            timeout=60,
            **stdin_options,
        )
    assert unrain.read(input_directory / "b.dng").size == (96, 128)


@pytest.mark.parametrize(
    ("arguments", "key"),
    [(["evaluate", "--dry", "."], "photos"), (["info", "a.DNG", "day/b.jpg"], "files")],
)
def test_decoder_crash_does_not_end_other_commands(input_directory, monkeypatch, arguments, key):
    (input_directory.parent / "sitecustomize.py").write_text(
        "import ctypes, rawpy\nrawpy.RawPy = lambda: ctypes.string_at(0)"
    )
    monkeypatch.setenv("PYTHONPATH", str(input_directory.parent), prepend=os.pathsep)
    result = run_command(*arguments, "--json", cwd=input_directory)
    assert result.returncode == 1
    [record] = json.loads(result.stdout)[key]
    assert "day/b.jpg" in record.values()
    assert result.stderr.startswith("unrain: a.DNG: the decoder crashed")


def test_decoder_timeout_fails_only_its_file(input_directory, derainer, monkeypatch):
    (input_directory.parent / "sitecustomize.py").write_text(
        "import time, rawpy\nrawpy.RawPy = lambda: time.sleep(600)"
    )
    monkeypatch.syspath_prepend(input_directory.parent)
    monkeypatch.setattr("unrain.batch.decoder._MIN_TIMEOUT_SECONDS", 1)
    outcomes = unrain.run_jobs(derainer, unrain.plan(input_directory))
    assert "the decoder timed out after 1 s" in next(outcomes).error.cause
    monkeypatch.setattr("unrain.batch.decoder._MIN_TIMEOUT_SECONDS", 600)
    assert [outcome.status for outcome in outcomes] == ["done"]


def test_fifo_fails_only_its_job(input_directory, derainer):
    for name in ("0.jpg", "day/b-unrain.jpg", "day/.b-unrain.jpg.xmp", "day/b.xmp"):
        os.mkfifo(input_directory / name)
    failed_outcome, *other_outcomes = unrain.run_jobs(derainer, unrain.plan(input_directory))
    assert "FIFO" in failed_outcome.error.cause
    assert [outcome.output.name for outcome in other_outcomes] == ["a-unrain.dng", "b-unrain-2.jpg"]
    with pytest.raises(unrain.UnreadableError, match="FIFO"):
        unrain.compare([input_directory / "0.jpg"], input_directory / "page.html", derainer)
    with pytest.raises(unrain.UnreadableError, match="FIFO"):
        derainer.remove_file(input_directory / "0.jpg")


def test_piped_unchanged_jpeg_is_copied(input_directory, derainer):
    content = (input_directory / "day/b.jpg").read_bytes()
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "wb") as file:
            file.write(content)
        output = derainer.remove_file(f"/dev/fd/{reader}", input_directory / "out.jpg", strength=0)
    assert output.read_bytes() == content


def test_duplicate_job_is_skipped_after_first_write(input_directory, derainer):
    jobs = unrain.plan([input_directory / "day/b.jpg"], None, None) * 2
    assert [outcome.status for outcome in unrain.run_jobs(derainer, jobs)] == ["done", "skipped"]


def test_reference_error_names_source_and_reference(input_directory, derainer):
    jobs = unrain.plan([input_directory / "a.DNG"], input_directory / "out.jpg", None)
    [outcome] = unrain.run_jobs(derainer, jobs, reference=input_directory / "missing.jpg")
    assert outcome.error.path == input_directory / "a.DNG"
    assert outcome.error.cause.startswith(f"{input_directory / 'missing.jpg'}: No such file")
