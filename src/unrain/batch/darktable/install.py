"""Installing the Lua script in darktable's configuration directory."""

import os
import re
import sys
from importlib.resources import files
from pathlib import Path

from unrain.errors import UnsupportedError, translate_read_errors
from unrain.io.files import open_regular_file, write_atomically

# The script is not under `lua/`, into which darktable clones its own scripts. With `xpcall`,
# a missing or failing script does not stop the rest of `luarc`.
_LOADER_LINE = (
    b'xpcall(dofile, print, require("darktable").configuration.config_dir .. "/unrain.lua");'
)
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?(?:#[^\n]*\n)?")  # Lua allows these only at the start
_SANDBOX_DIRECTORIES = (".var/app/org.darktable.Darktable", "snap/darktable")


def install_darktable_plugin(config_directory: str | os.PathLike[str] | None = None) -> Path:
    """Install or update the plugin, which then runs this interpreter, and return its path.

    The default `config_directory` is darktable's. Its ``luarc`` gains one line, once.
    """
    directory = Path(config_directory) if config_directory else find_config_directory()
    template = files(__package__).joinpath("unrain.lua").read_bytes()
    script = template.replace(b"@PYTHON_PATH@", _escape_lua_string(os.fsencode(sys.executable)))
    write_atomically(directory / "unrain.lua", script)
    _add_loader_line(Path(os.path.realpath(directory / "luarc")))  # keeps a symbolic link
    return directory / "unrain.lua"


def find_config_directory() -> Path:
    """Return the directory that darktable uses without ``--configdir``. It need not exist."""
    base = os.environ.get("XDG_CONFIG_HOME")
    if not base and sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA")
    directory = Path(base or Path.home() / ".config", "darktable")
    for sandbox in (Path.home() / name for name in _SANDBOX_DIRECTORIES):
        if sandbox.is_dir() and not directory.is_dir():
            cause = "is a Flatpak's or a Snap's, whose sandbox cannot start unrain"
            hint = "for another darktable, start it once or set `config_directory`"
            raise UnsupportedError(f"{cause}; {hint}", sandbox)
    return directory


def _escape_lua_string(text: bytes) -> bytes:
    """Return `text` as the content of a quoted Lua string."""
    return re.sub(rb"[^\w ./:-]", lambda match: b"\\%03d" % match[0][0], text)


def _add_loader_line(luarc_path: Path) -> None:
    """Insert the loader before the user's code, which may end with ``return`` or an error."""
    content, sources = b"", []
    with translate_read_errors(luarc_path):
        if luarc_path.exists():
            with open_regular_file(luarc_path) as file:
                content, sources = file.read(), [luarc_path]
    preamble = _PREAMBLE.findall(content)[0]
    code = content.removeprefix(preamble)
    if _LOADER_LINE not in map(bytes.strip, code.splitlines()):
        newline = b"\r\n" if b"\r\n" in code else b"\n"
        write_atomically(luarc_path, preamble + _LOADER_LINE + newline + code, sources=sources)
