"""Batches on a real Dask cluster, on loopback."""

import json
import pickle
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from distributed import Client
from scenes import add_rain, make_scene, make_textured_scene, read_directory, run_command, to_raw

import unrain
from unrain.engine.photos import get_samples

DASK_COMMAND = [sys.executable, "-m", "dask"]
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard"]
# A worker that preloads this module is killed during its first task.
CRASH_PRELOAD = """
import os, signal, unrain
unrain.Derainer.process = lambda *arguments, **options: os.kill(os.getpid(), signal.SIGKILL)
"""


class Cluster:
    def __init__(self, directory, stack):
        self._directory, self._stack = directory, stack
        self._file_options = ["--scheduler-file", directory / "scheduler.json"]
        self.scheduler = self._start_process(
            "scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0"
        )
        self._client = stack.enter_context(Client(scheduler_file=self._file_options[1], timeout=60))
        self.address = self._client.scheduler.address

    def add_worker(self, *options):
        worker_count = len(self._client.nthreads())
        worker = self._start_process("worker", "--no-nanny", "--nthreads", "1", *options)
        self._client.wait_for_workers(worker_count + 1, timeout=60)
        return worker

    def _start_process(self, *command):
        process = subprocess.Popen(
            [*DASK_COMMAND, *command, *LOOPBACK_OPTIONS, *self._file_options], cwd=self._directory
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), stack)
        cluster.add_worker()
        yield cluster


def test_cluster_matches_local_run(cluster, input_directory):
    (input_directory / "a.xmp").write_bytes(b'<x:xmpmeta xmlns:x="adobe:ns:meta/"/>')
    (input_directory / "truncated.dng").write_bytes((input_directory / "a.DNG").read_bytes()[:-900])
    options = ["--strength", "0.8", "--model", "fast", "--json"]
    arguments = ["remove", "card", "missing.nef", *options, "-o"]
    local_result = run_command(*arguments, "local", cwd=input_directory.parent)
    remote_result = run_command(
        *arguments, "remote", "--scheduler", cluster.address, cwd=input_directory.parent
    )
    assert read_directory(input_directory.parent / "remote") == read_directory(
        input_directory.parent / "local"
    )
    assert len(read_directory(input_directory.parent / "remote")) == 3
    assert remote_result.stdout.replace('"remote/', '"local/') == local_result.stdout
    assert (remote_result.returncode, remote_result.stderr) == (1, local_result.stderr)


def test_cluster_receives_reference(cluster, derainer, tmp_path):
    for name in ("a.dng", "a.jpg"):
        unrain.write(to_raw(add_rain(make_textured_scene(240, 320))), tmp_path / name)
    source, reference = tmp_path / "a.dng", tmp_path / "a.jpg"
    jobs = unrain.plan([source], tmp_path / "remote.jpg", None)
    [outcome] = unrain.run_jobs(derainer, jobs, reference=reference, scheduler=cluster.address)
    local_result = derainer.remove_file(source, reference=reference)
    assert outcome.output.read_bytes() == local_result.read_bytes() != reference.read_bytes()


def test_cluster_receives_pair_and_mask(cluster, derainer, tmp_path):
    scene = add_rain(make_textured_scene(240, 320))
    unrain.write(to_raw(scene), tmp_path / "card/a.dng")
    unrain.write(to_raw(scene[30:210]), tmp_path / "card/a.jpg")  # the mask must be transferred
    unrain.write(
        unrain.Picture(np.uint8([[[0], [0], [255], [255]]] * 3)), tmp_path / "card/a-mask.png"
    )
    for name, scheduler in (("local", None), ("remote", cluster.address)):
        jobs = unrain.plan(tmp_path / "card", tmp_path / name, pairs=True)
        outcomes = unrain.run_jobs(derainer, jobs, rain_layer=True, scheduler=scheduler)
        assert [(x.status, x.fallback) for x in outcomes] == [("done", None)] * 2
    for name in ("a-unrain.dng", "a-unrain.jpg", "a-rain.tiff", "a.jpg-rain.tiff"):
        local, remote = (unrain.read(tmp_path / x / name) for x in ("local", "remote"))
        assert np.array_equal(get_samples(local), get_samples(remote))


def test_tasks_results_and_errors_hold_no_path(cluster, input_directory, derainer, monkeypatch):
    payloads = []

    def record_submission(client, function, submit=Client.submit, **options):
        future = submit(client, function, **options)
        payloads.extend([pickle.dumps(function), pickle.dumps(future.result())])
        return future

    monkeypatch.setattr(Client, "submit", record_submission)
    (input_directory / "bad.jpg").write_bytes(b"text")
    jobs = [
        (input_directory / name, input_directory / "out.dng")
        for name in ("bad.jpg", "day/b.jpg", "a.DNG")
    ]
    invalid_outcome, picture, raw = unrain.run_jobs(derainer, jobs, scheduler=cluster.address)
    assert (type(invalid_outcome.error), invalid_outcome.error.path) == (
        unrain.UnsupportedError,
        input_directory / "bad.jpg",
    )
    assert picture.error.cause.startswith(f"{input_directory / 'out.dng'}: a DNG needs a RAW")
    assert (raw.status, len(payloads)) == ("done", 6)
    assert not any(b"PosixPath" in payload for payload in payloads)


def test_tasks_of_killed_worker_are_retried(cluster, derainer, tmp_path):
    for seed in range(12):
        unrain.write(to_raw(add_rain(make_scene(seed=seed))), tmp_path / f"card/{seed}.dng")
    (tmp_path / "crash_preload.py").write_text(CRASH_PRELOAD)
    crashing_worker = cluster.add_worker("--preload", tmp_path / "crash_preload.py")
    options = ["-o", tmp_path / "remote", "--scheduler", cluster.address, "--json"]
    files = json.loads(
        run_command("remove", tmp_path / "card", "--model", "fast", *options).stdout
    )["files"]
    assert crashing_worker.wait(10) == -9
    assert [file["status"] for file in files] == ["done"] * 12
    list(unrain.run_jobs(derainer, unrain.plan([tmp_path / "card"], tmp_path / "local", None)))
    assert read_directory(tmp_path / "remote") == read_directory(tmp_path / "local")


def test_missing_worker_or_scheduler_raises(input_directory, derainer, tmp_path, monkeypatch):
    monkeypatch.setattr("unrain.batch.cluster._TIMEOUT_SECONDS", 3)
    jobs = unrain.plan([input_directory], None, None)
    with ExitStack() as stack:
        empty_cluster = Cluster(tmp_path, stack)
        with pytest.raises(unrain.UnrainError, match="has no worker"):
            next(unrain.run_jobs(derainer, jobs, scheduler=empty_cluster.address))
    with pytest.raises(unrain.UnrainError, match="no Dask scheduler answers"):
        next(unrain.run_jobs(derainer, jobs, scheduler=empty_cluster.address))
