import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from scenes import add_rain, make_scene, requires_program, run_command, to_raw

import unrain
from unrain.batch.darktable.install import find_config_directory, install_darktable_plugin
from unrain.batch.darktable.worker import process_request

STEMS = ["-o $(touch injected) `touch injected`", 'it\'s "é 雨" 100% \\;&', "line\nbreak"]

# Imports the photos, invokes the plugin's shortcut on them, and quits at the end of its input.
USER_LUARC = """
local dt = require "darktable"
dt.control.dispatch(function()
  local images = {}
  for path in io.open("paths"):read("a"):gmatch("[^\\0]+") do
    table.insert(images, dt.database.import(path))
  end
  table.insert(images, images[1]:duplicate())
  os.remove("deleted.dng")
  dt.gui.selection(images)
  dt.gui.action("lua/remove rain", 0, "", "", 1)
  dt.control.read(io.stdin)
  dt.gui.action("global/quit", 0, "", "", 1)
end)
"""


def run_darktable(home, paths):
    """Return darktable's output up to the end of the plugin's report, which must hold a failure."""
    (home / "paths").write_bytes(b"\0".join(map(os.fsencode, paths)))
    command = ["xvfb-run", "-a", "timeout", "180", "darktable", "-d", "lua", "--disable-opencl"]
    command += ["--conf", "performance_configuration_version_completed=99"]
    with subprocess.Popen(
        command,
        cwd=home,
        env={**os.environ, "HOME": str(home), "XDG_CONFIG_HOME": str(home)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        output = ""
        while "details: " not in output and (line := process.stdout.readline()):
            output += line
        process.communicate()
    return output


@requires_program("darktable")
@requires_program("xvfb-run")
def test_darktable_imports_and_groups_outputs(tmp_path, monkeypatch):
    home = tmp_path / "it's $(touch injected) é"
    (home / "darktable").mkdir(parents=True)
    (home / "darktable/luarc").write_text(USER_LUARC)
    (home / "environment").symlink_to(sys.prefix)
    interpreter = home / "environment" / os.path.relpath(sys.executable, sys.prefix)
    monkeypatch.setattr(sys, "executable", str(interpreter))
    install_darktable_plugin(home / "darktable")
    paths = [home / f"{stem}.dng" for stem in [*STEMS, "deleted"]]
    for path in paths:
        unrain.write(to_raw(add_rain(make_scene())), path)

    output = run_darktable(home, paths)

    assert "1 failed\ndeleted.dng: No such file" in output
    assert not list(tmp_path.rglob("injected"))
    with closing(sqlite3.connect(home / "darktable/library.db")) as library:
        query = "SELECT a.filename, b.filename FROM images a JOIN images b ON a.group_id = b.id"
        members = {row for row in library.execute(query) if row[0] != row[1]}
    assert members == {(f"{stem}-unrain.dng", f"{stem}.dng") for stem in STEMS}


def test_worker_reports_each_source_by_index(tmp_path):
    unrain.write(to_raw(make_scene()), tmp_path / "a.dng")
    sources = [tmp_path / name for name in ("missing.dng", "a.dng", "b-unrain.dng")]
    (tmp_path / "request").write_bytes(b"0\0false\0%b\0%b\0%b\0" % tuple(map(bytes, sources)))
    for status in ("done", "skipped"):
        (tmp_path / "response").write_bytes(b"")
        process_request(tmp_path / "request", tmp_path / "response")
        assert (tmp_path / "response").read_text().split("\0") == [
            *("2", "ignored", "", "0", "failed", "No such file or directory"),
            *("1", status, str(tmp_path / "a-unrain.dng"), ""),
        ]


def test_command_installs_plugin(tmp_path):
    process = run_command("install-plugin", "darktable", "--config-directory", tmp_path / "new")
    assert process.stdout == f"{tmp_path / 'new/unrain.lua'}\n"
    assert "@PYTHON_PATH@" not in (tmp_path / "new/unrain.lua").read_text()
    assert "unrain.lua" in (tmp_path / "new/luarc").read_text()


@pytest.mark.parametrize("preamble", [b"", b"\xef\xbb\xbf", b"#!/usr/bin/lua\r\n"])
def test_install_keeps_luarc_and_is_idempotent(tmp_path, preamble):
    code, target = b"-- caf\xe9\r\nreturn", tmp_path / "linked-luarc"
    target.write_bytes(preamble + code)
    target.chmod(0o600)
    (tmp_path / "luarc").symlink_to(target)
    for _ in range(2):
        install_darktable_plugin(tmp_path)
    content = target.read_bytes()
    assert content.startswith(preamble + b"xpcall(") and content.endswith(b";\r\n" + code)
    assert content.count(b"unrain.lua") == 1
    assert (tmp_path / "luarc").is_symlink() and target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("platform", "variables", "expected"),
    [
        ("linux", ["LOCALAPPDATA"], ".config"),
        ("linux", ["XDG_CONFIG_HOME"], "XDG_CONFIG_HOME"),
        ("darwin", [], ".config"),
        ("win32", ["LOCALAPPDATA"], "LOCALAPPDATA"),
    ],
)
def test_find_config_directory_by_platform(tmp_path, monkeypatch, platform, variables, expected):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    for name in variables:
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr(sys, "platform", platform)
    assert find_config_directory() == tmp_path / expected / "darktable"


def test_install_rejects_sandboxed_darktable(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    (tmp_path / ".var/app/org.darktable.Darktable").mkdir(parents=True)
    with pytest.raises(unrain.UnsupportedError, match="sandbox"):
        install_darktable_plugin()
