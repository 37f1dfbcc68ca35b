import json

from scenes import run_command


def test_info_reports_properties_and_failures(input_directory):
    (properties,) = json.loads(run_command("info", input_directory / "a.DNG", "--json").stdout)[
        "files"
    ]
    assert (properties["pattern"], properties["white"], properties["white_balance"]) == (
        "RGGB",
        4095,
        [2, 1, 1.5],
    )
    result = run_command("info", input_directory / "day/b.jpg", input_directory / "gone.jpg")
    assert result.returncode == 1
    assert "b-unrain.jpg" in result.stdout
