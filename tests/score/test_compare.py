"""The page of `unrain compare`, in a real browser."""

import io
import os
import shlex
import shutil
import subprocess
from contextlib import ExitStack, nullcontext
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from scenes import (
    add_rain,
    compute_rmse,
    make_scene,
    make_textured_scene,
    requires_program,
    run_command,
    to_pixels,
    to_raw,
)
from typer.testing import CliRunner

import unrain
from unrain.cli import app
from unrain.score.command_line import format_options, quote_path
from unrain.score.render import render_raws

MARKUP_NAME = '<img src=x onerror=alert(1)> $after &amp; "雨".png'
RAINY_PIXELS = to_pixels(add_rain(make_scene(480, 640)))
create_derainer = cache(unrain.Derainer)


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("card")
    unrain.write(unrain.Picture(np.rot90(RAINY_PIXELS), orientation=6), directory / MARKUP_NAME)
    linear = np.rot90(add_rain(make_textured_scene(200, 260)))
    raw = to_raw(linear, orientation=6, crop=unrain.Box(10, 4, 240, 180))
    unrain.write(raw, directory / "day/a.dng")
    (directory / "<b>bad.nef").write_bytes(b"")
    return directory


@pytest.fixture(scope="module")
def page_path(input_directory):
    result = run_command("compare", ".", cwd=input_directory)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "compare.html\n", 1)
    return input_directory / "compare.html"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser):
    events = []

    def open_path(path, width=900, height=600, **options):
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        stack.callback(page.close)
        for event_type in ("request", "dialog", "pageerror", "console"):
            page.on(event_type, lambda event: events.append(getattr(event, "url", event)))
        page.goto(path.as_uri())
        events.remove(page.url)
        wait_until_drawn(page)
        return page

    with ExitStack() as stack:
        yield open_path
    assert not [event for event in events if not str(event).startswith("data:")]


def wait_until_drawn(page):
    page.wait_for_selector("#stage[aria-busy=false]")


def click_buttons(page, *names):
    for name in names:
        page.get_by_role("button", name=name, exact=True).dispatch_event("click")
    wait_until_drawn(page)


def capture_view(page, shape=None):
    """Return a screenshot of the stage, or of its centre of `shape`."""
    page.mouse.move(0, 0)
    page.evaluate("document.activeElement.blur()")
    wait_until_drawn(page)
    screenshot = page.screenshot(clip=page.locator("#canvas").bounding_box())
    pixels = np.array(Image.open(io.BytesIO(screenshot)).convert("RGB"))
    top, left = np.subtract(pixels.shape, shape or pixels.shape)[:2] // 2
    return pixels[top:, left:][: shape[0], : shape[1]] if shape else pixels


def get_stage_point(page, dx, dy):
    box = page.locator("#stage").bounding_box()
    return box["x"] + box["width"] / 2 + dx, box["y"] + box["height"] / 2 + dy


def drag_mouse(page, start, end):
    """Drag between two offsets from the centre of the stage."""
    page.mouse.move(*get_stage_point(page, *start))
    page.mouse.down()
    page.mouse.move(*get_stage_point(page, *end))
    page.mouse.up()


def save_mask(page, directory):
    with page.expect_download() as download:
        click_buttons(page, "Save mask")
    path = directory / download.value.suggested_filename
    download.value.save_as(path)
    return path


def test_file_names_are_escaped(open_page, page_path):
    page = open_page(page_path)
    assert page.locator(".name").all_text_contents() == [MARKUP_NAME, "day/a.dng"]
    assert page.locator("li").all_text_contents() == ["<b>bad.nef: the file is empty"]
    assert shlex.split(page.locator("#command").text_content()) == ["unrain", "remove", MARKUP_NAME]


def test_divider_and_removed_view(open_page, page_path):
    page = open_page(page_path)
    views = {}
    for name in ("Before", "After", "Removed", "Split"):
        click_buttons(page, name)
        views[name] = capture_view(page).astype(int)[50:]
    assert compute_rmse(views["Before"], views["After"]) > 2
    assert np.array_equal(views["Split"][:, :200], views["Before"][:, :200])
    assert np.array_equal(views["Split"][:, -200:], views["After"][:, -200:])
    expected = 3 * np.abs(views["Before"] - views["After"])
    assert np.array_equal(views["Removed"][100:300], expected[100:300].clip(0, 255))
    drag_mouse(page, (0, 99), (400, 99))
    assert np.array_equal(capture_view(page)[50:, :-30], views["Before"][:, :-30])


@pytest.mark.parametrize("pixel_ratio", [1, 2])
def test_full_size_view_is_unscaled_and_draggable(open_page, page_path, pixel_ratio):
    page = open_page(
        page_path, 600 // pixel_ratio, 600 // pixel_ratio, device_scale_factor=pixel_ratio
    )
    click_buttons(page, "100%", "Before")
    drag_mouse(page, (-90, -90), (90, 90))
    view = capture_view(page)[4:204, :400]
    assert any(np.array_equal(view, RAINY_PIXELS[top:][:200, :400]) for top in range(2, 7))


@pytest.mark.parametrize(("index", "strength"), [(0, 0.8), (0, 1.6), (1, 1.6)])
def test_shown_command_reproduces_view(
    open_page, page_path, tmp_path, monkeypatch, index, strength
):
    page = open_page(page_path, 1200)
    page.locator(".photo").nth(index).click()
    click_buttons(page, "100%", "Protect")
    drag_mouse(page, (-80, -50), (60, -30))
    drag_mouse(page, (-80, 60), (60, 60))
    click_buttons(page, "Undo", "Restore")
    drag_mouse(page, (0, -70), (0, 0))
    page.locator("#strength").fill(str(strength))
    mask_path = save_mask(page, tmp_path)
    program, *arguments = shlex.split(page.locator("#command").text_content())
    _, name, _, mask_name, _, strength_text = arguments
    assert (mask_name, strength_text) == (f"{name[:-4]}-mask.png", str(strength))
    assert index == 0 or mask_path.name == "a-mask.png"  # browsers replace markup in a name
    photo, mask = unrain.read(page_path.parent / name), unrain.read_mask(mask_path)
    with Image.open(mask_path) as image:  # Pillow checks the chunk's CRC
        assert image.info["unrain:SourceKind"] == ("picture", "mosaic")[index]
    row, column = np.array(mask.shape) // 2
    assert [mask[row + y, column + x] for x, y in ((-60, -47), (0, -40), (0, 60))] == [0, 255, 255]
    monkeypatch.chdir(shutil.copytree(page_path.parent, tmp_path / "card"))
    mask_path.rename(mask_name)
    # In process, and without a decoder process: starting interpreters would take seconds.
    monkeypatch.setattr("unrain.Derainer", create_derainer)
    monkeypatch.setattr("unrain.cli.console.suppress_native_stderr", nullcontext)
    monkeypatch.setattr("unrain.batch.decoder.is_descriptor", lambda path: True)
    command_result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert (program, command_result.exit_code) == ("unrain", 0)
    result = unrain.read(command_result.stdout.rstrip("\n"))
    expected = render_raws(photo, result)[1] if index else result.to_rgb8()
    view = capture_view(page, expected.shape)
    errors = np.abs(view.astype(int) - expected)
    assert errors.mean() < 0.5 if index else errors.max() <= 1


def test_keyboard_paints_and_navigates(open_page, page_path, tmp_path):
    page = open_page(page_path)
    page.keyboard.press("PageDown")
    wait_until_drawn(page)
    page.keyboard.type("zp[")
    wait_until_drawn(page)
    page.keyboard.press("Shift+" + "+".join(["ArrowRight"] * 4))
    for key in [*["ArrowDown"] * 5, "Space", "Control+z", "PageUp", "PageDown"]:
        page.keyboard.press(key)
    wait_until_drawn(page)
    mask = unrain.read_mask(save_mask(page, tmp_path))
    assert not mask[90, 120:164].any()
    assert mask[120:].min() == 255
    page.keyboard.press("Control+y")
    assert unrain.read_mask(save_mask(page, tmp_path))[145, 164] == 0


def test_one_finger_paints_and_two_pan(open_page, page_path, tmp_path):
    page = open_page(page_path, 390, 700, has_touch=True)
    session = page.context.new_cdp_session(page)

    def drag_fingers(*starts):
        for event_type, dx in (("touchStart", 0), ("touchMove", 30), ("touchMove", 60)):
            points = [get_stage_point(page, x + dx, y) for x, y in starts]
            touches = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(points)]
            session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touches})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        wait_until_drawn(page)

    for name in ("100%", "Protect"):
        page.get_by_role("button", name=name, exact=True).tap()
    drag_fingers((0, -80), (0, 80))
    drag_fingers((0, 0))
    y, x = np.nonzero(unrain.read_mask(save_mask(page, tmp_path)) == 0)
    assert (x.mean(), y.mean(), np.ptp(y)) == pytest.approx((320 - 60 + 30, 240, 33), abs=2)


def test_page_of_200_photos_loads_saved_mask(open_page, derainer, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "unrain.score.compare.render_strengths", lambda _, p: [p.pixels, p.pixels // 2]
    )
    for index in range(200):
        Image.fromarray(np.full((24, 32, 3), index, np.uint8)).save(tmp_path / f"{index:03}.png")
    Image.fromarray(np.uint8([[0, 0, 255, 255]] * 3)).save(tmp_path / "199-mask.png")
    assert unrain.compare([tmp_path], tmp_path / "a.html", derainer, strength=0.5) == []
    page = open_page(tmp_path / "a.html")
    page.locator(".photo").first.press("End")
    click_buttons(page, "100%", "After")
    assert page.locator("#details").text_content().startswith("200 of 200")
    assert page.locator("#command").text_content().endswith("199-mask.png --strength 0.5")
    assert capture_view(page, (20, 32, 3))[10, :, 0].tolist() == [199] * 16 + [149] * 16


def test_large_page_crops_to_most_changed_region(open_page, derainer, tmp_path, monkeypatch):
    monkeypatch.setattr("unrain.score.compare._MAX_PAGE_PIXELS", 1)
    monkeypatch.setattr("unrain.score.compare._MIN_CROP_PIXELS", 320 * 240)
    linear = make_scene(480, 640)
    linear[260:, 340:] = add_rain(linear[260:, 340:])
    unrain.write(unrain.Picture(to_pixels(linear)), tmp_path / "a.png")
    assert unrain.compare([tmp_path], tmp_path / "a.html", derainer) == []
    page = open_page(tmp_path / "a.html", 1200, 700)
    origin = [int(page.locator(".photo").get_attribute(f"data-{side}")) for side in ("top", "left")]
    assert origin == pytest.approx((240, 320), abs=20)
    click_buttons(page, "100%", "Before")
    assert compute_rmse(capture_view(page, linear.shape), to_pixels(linear)) < 1.5
    assert "Full resolution only" in page.locator("#notice").text_content()


def test_compare_writes_only_page_and_rejects_other_files(input_directory, page_path, derainer):
    assert not list(input_directory.rglob("*-unrain*"))
    with pytest.raises(unrain.OutputError, match="overwrite"):
        unrain.compare([input_directory], page_path, derainer)
    with pytest.raises(unrain.InvalidValueError, match="html"):
        unrain.compare([input_directory], input_directory / "day/a.dng", derainer, overwrite=True)


@requires_program("bash")
@pytest.mark.parametrize("name", ["it's $HOME `id` *.jpg", "-a.jpg", "~/a!", "a\n1'\udcff\\.jpg"])
def test_quoted_path_survives_shell(name):
    output = subprocess.check_output(["bash", "-c", f"printf %s {quote_path(Path(name))}"])
    assert os.fsdecode(output) == ("./" + name if name.startswith("-") else name)


def test_command_repeats_options():
    derainer, dump = unrain.Derainer(assume_rain=True), unrain.Dump(64, 48, "RGGB", 16, 255)
    expected = " --assume-rain --size 64x48 --pattern RGGB --levels 16 255"
    assert format_options(derainer, dump) == expected


def test_page_names_flags_in_failures(in_process_decoder, input_directory, derainer, tmp_path):
    (tmp_path / "dump.raw").write_bytes(bytes(range(256)) * 4)
    inputs = [input_directory / "day/a.dng", tmp_path / "dump.raw"]
    unrain.compare(inputs, tmp_path / "page.html", derainer)
    assert "describe it with --size</li>" in (tmp_path / "page.html").read_text()
