import os
import shlex
import subprocess
import sys

from scenes import requires_program

BASH_SCRIPT = """
set -e
unrain --show-completion > shown.sh
unrain --install-completion > /dev/null
. ~/.bashrc
complete -p unrain
for line in "unrain install-p" "unrain remove --stre" "unrain remove --format ti"; do
    COMP_WORDS=($line)
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
    _unrain_completion unrain
    echo "${COMPREPLY[@]}"
done
"""


@requires_program("bash")
def test_bash_completes_commands_options_and_choices(tmp_path):
    (tmp_path / "unrain").write_text(
        f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m unrain "$@"\n'
    )
    (tmp_path / "unrain").chmod(0o755)
    (tmp_path / ".bashrc").write_text("echo kept")
    environment = {**os.environ, "HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    output = subprocess.check_output(
        ["bash", "-c", BASH_SCRIPT], cwd=tmp_path, env=environment, text=True
    )
    assert output.splitlines() == [
        *("kept", "complete -o default -F _unrain_completion unrain"),
        *("install-plugin", "--strength", "tiff"),
    ]
    installed_script = (tmp_path / ".bash_completions/unrain.sh").read_text()
    assert (tmp_path / "shown.sh").read_text().strip() == installed_script
