"""The `unrain info` command."""

import typer

import unrain
from unrain.cli import console, options


def run_command(
    inputs: options.Inputs,
    model: options.Model = "default",
    device: options.Device = "auto",
    as_json: options.Json = False,
    size: options.Size = None,
    pattern: options.Pattern = None,
    levels: options.Levels = None,
    white_balance: options.WhiteBalance = None,
    packing: options.Packing = None,
    stride: options.Stride = None,
    frame: options.Frame = None,
) -> None:
    """Show what is read from each photo, its rain score, and where `remove` would write it."""
    from unrain.batch.describe import describe_files

    with console.report_usage_errors():
        dump = options.parse_dump(size, pattern, levels, white_balance, packing, stride, frame)
    derainer = unrain.Derainer(model, device=device)
    with console.suppress_native_stderr():
        records, failures = describe_files(inputs, dump, derainer)
    console.print_errors(*failures)
    if as_json:
        console.print_json({"files": records})
    elif records:
        lines = [
            x for record in records for x in (*map(_format_field, record, record.values()), "")
        ]
        console.print_lines(*lines[:-1])
    raise typer.Exit(1 if failures else 0)


def _format_field(name: str, value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key} {item}" for key, item in value.items()]
    text = ", ".join(map(str, value)) if isinstance(value, list) else value
    if not isinstance(text, float):
        text = "yes" if text is True else text or "none"
    return f"{name.replace('_', ' '):<14} {text}"
