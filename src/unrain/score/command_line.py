"""The parts of the `unrain remove` command that the comparison page shows."""

import os
import re
import shlex
from pathlib import Path

import numpy as np

from unrain.batch.derainer import Derainer
from unrain.engine.model import SHIPPED_MODEL_PATHS
from unrain.io.dump import Dump

_IS_POWERSHELL = os.name == "nt"
FLAGS_BY_PARAMETER = {
    "dump": "--size",
    **{name: f"--{name}" for name in ("mask", "packing", "stride", "frame")},
}
"""For the parameters that the cause of a photo's failure can name."""


def format_options(derainer: Derainer, dump: Dump | None) -> str:
    """Return the flags that give `remove` these settings, each after a space."""
    arguments = ["--assume-rain"] if derainer.options.assume_rain else []
    if (path := derainer.model_path) and path != SHIPPED_MODEL_PATHS["default"]:
        names = (name for name, shipped_path in SHIPPED_MODEL_PATHS.items() if shipped_path == path)
        arguments += ["--model", next(names, quote_path(path))]
    if dump:
        arguments += ["--size", f"{dump.width}x{dump.height}", "--pattern", dump.pattern]
        arguments += ["--levels", f"{np.mean(dump.black):.9g}", str(dump.white)]
        if dump.white_balance:
            arguments += ["--white-balance", *(f"{gain:.9g}" for gain in dump.white_balance)]
        for name in ("packing", "stride", "frame"):
            if (value := getattr(dump, name)) is not None:
                arguments += [f"--{name}", str(value)]
    return "".join(f" {argument}" for argument in arguments)


def quote_path(path: Path) -> str:
    """Return `path` as one argument for a POSIX shell, or on Windows for PowerShell.

    It is relative to the working directory if it lies in that.
    """
    text = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    if text.startswith(("-", "=")):  # an option; or in zsh, the name of a program
        text = os.path.join(os.curdir, text)
    if _IS_POWERSHELL:  # it also ends a string at a typographic quote
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"
    if text.isprintable():
        return shlex.quote(text)
    # Control characters and undecodable bytes would not survive in HTML or in the clipboard.
    escaped_bytes = re.sub(rb"[^\w./-]", lambda match: b"\\%03o" % match[0][0], os.fsencode(text))
    return f"$'{escaped_bytes.decode()}'"
