"""The HTML report in Chromium."""

import io
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from npufuzz.parent.report.page import html_page
from npufuzz.parent.summary.attachments import Script
from npufuzz_strategies.model.case import Tensor
from npufuzz_strategies.model.dtypes import DTYPES
from tests.report.runs import (
    BUGS,
    HOSTILE,
    STEERING,
    count,
    find,
    hostile_run,
    run_of,
    target,
    upgraded_run,
)
from tests.support import needs_sim, one_step, shipped_corpus, write_case

OPS = [f"op{number:03}" for number in range(380)]


@pytest.fixture(scope="module")
def crowded():
    targets = [target("sim", ops=OPS), target("npu:0", "Ascend910B4", OPS)]
    for each in targets:
        for op in OPS:
            for dtype in DTYPES:
                count(each, op, "passed", [dtype], ["FRACTAL_NZ"])
        for number, op in enumerate(OPS[:100]):
            label = "inaccurate" if number % 4 == 1 else "wrong"
            find(each, op, label=label, accepted="known" * (number % 10 == 2), at=number * 5)
    count(targets[0], "op200", "unsupported", ["float64"])
    return html_page(run_of(*targets), {}, {})


@pytest.fixture
def tail_tile(cli):
    write_case(Path("corpus/a.json"), one_step("tail_tile", {"input": Tensor((17,), "float32")}))
    assert cli("replay --target cpu --html r.html --import", BUGS).status == 1
    return Path("r.html").read_text()


def colour_at(element, across, down=0.5):
    image = Image.open(io.BytesIO(element.screenshot())).convert("RGB")
    x, y = int(image.width * across), int(image.height * down)
    return image.resize((1, 1), box=(x - 4, y - 4, x + 4, y + 4)).getpixel((0, 0))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_tail_tile_alone_is_red(visit, tail_tile, scheme):
    page = visit(tail_tile, color_scheme=scheme)
    grid = page.locator(".heatmap .right")
    redness = [red - green for red, green, _ in (colour_at(grid, x) for x in (0.1, 0.8, 0.95))]
    assert max(redness[:2]) < 10 and redness[2] > 100
    assert (sum(colour_at(page.locator("nav"), 0.9)) < 200) == (scheme == "dark")


def test_the_script_is_copied_as_it_is(visit, tail_tile, cli):
    page = visit(tail_tile, permissions=["clipboard-read"])
    page.get_by_role("button", name="Copy script").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    script = cli("show corpus/a.json --script --target cpu --import", BUGS).out
    copied = page.evaluate("navigator.clipboard.readText()")
    compile(copied, "copied", "exec")
    assert copied[copied.index("def ") :].startswith(script[script.index("def ") :][:400])


def test_filters_narrow_200_findings_and_380_ops(visit, crowded):
    page = visit(crowded)
    findings, rows = page.locator(".finding:visible"), page.locator(".matrix tbody tr:visible")
    expect(findings).to_have_count(200)
    page.get_by_label("Standing").select_option("minor")
    expect(findings).to_have_count(50)
    page.get_by_label("Target", exact=True).select_option(label="npu:0")
    page.get_by_label("Filter findings").fill("OP005 float16")
    expect(findings).to_have_count(1)
    expect(rows).to_have_count(760)
    page.get_by_label("Ops", exact=True).select_option("gaps")
    expect(rows.locator("th")).to_have_text(["op200"])
    page.get_by_label("Ops", exact=True).select_option("failing")
    page.get_by_label("Filter ops").fill("op09")
    expect(rows).to_have_count(20)


def test_a_dot_in_time_opens_its_finding_even_if_it_is_filtered_out(visit, crowded):
    page = visit(crowded)
    page.get_by_label("Filter findings").fill("nothing like it")
    page.locator(".timeline circle").last.click()
    expect(page.locator(".finding:visible b")).to_have_text("op099")
    expect(page.locator(".finding:visible .body")).to_be_in_viewport()


def test_the_matrix_keeps_its_head_in_view(visit, crowded):
    matrix = visit(crowded).locator(".matrix").first
    matrix.locator("xpath=..").scroll_into_view_if_needed()
    matrix.locator("xpath=..").evaluate("box => box.scrollTop = box.scrollHeight")
    expect(matrix.get_by_text("op379")).to_be_in_viewport()
    expect(matrix.get_by_text("FRACTAL_NZ")).to_be_in_viewport()


@pytest.mark.parametrize("width", [390, 1280])
def test_nothing_runs_off_the_screen(visit, crowded, tail_tile, width):
    for html in (crowded, tail_tile, html_page(hostile_run(), {}, {})):
        page = visit(html, viewport={"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_hostile_text_stays_text(visit):
    run = hostile_run()
    findings = run.summary.findings
    scripts, excuses = dict.fromkeys(findings, Script(HOSTILE)), dict.fromkeys(findings, HOSTILE)
    page = visit(html := html_page(run, scripts, excuses))
    assert not set(html) & set(STEERING)
    expect(page.locator("img, #planted")).to_have_count(0)
    expect(page.locator("script")).to_have_count(1)
    for place in (
        "#problems",
        ".target",
        ".finding dl",
        ".finding pre",
        "#disagreements",
        "#baseline",
    ):
        expect(page.locator(place).first).to_contain_text("<img src=x onerror=alert(1)>")
    assert "\"' ```" in page.locator(".matrix .unsupported").first.get_attribute("title")


def test_a_clean_run_and_an_empty_one_read_differently(visit):
    page = visit(html_page(run_of(target()), {}, {}))
    expect(page.locator("h1.passed")).to_have_text("Passed: no findings")
    expect(page.locator(".notice")).to_contain_text("simulated")
    page = visit(html_page(run_of(problems=["target npu failed to start"]), {}, {}))
    expect(page.locator("h1.minor")).to_contain_text("nothing was compared")


def test_a_baselines_new_finding_links_to_its_card(visit):
    page = visit(html_page(upgraded_run(), {}, {}))
    changes = page.locator("#baseline")
    expect(changes.locator("td.passed")).to_have_text(["fixed", "gained"])
    expect(changes.get_by_role("row", name="grew")).to_contain_text("0.0003")
    changes.get_by_role("row", name="new").get_by_role("link").click()
    expect(page.locator(".finding:target > summary b")).to_have_text("log")


def test_it_reads_without_javascript(visit, tail_tile):
    page = visit(tail_tile, java_script_enabled=False)
    page.get_by_text("Show the script").click()
    expect(page.get_by_text("def tail_tile")).to_be_visible()
    expect(page.locator("button:visible, input:visible")).to_have_count(0)


@needs_sim
def test_a_lifecycle_shows_its_steps_and_its_script(visit, cli):
    options = "--target sim --fault module_move_unties_weights --op lifecycle.module --html r.html"
    assert cli(f"replay {options} --corpus", shipped_corpus()).status in (0, 1)
    finding = visit(Path("r.html").read_text()).locator(".finding").first
    expect(finding.locator("dt", has_text="steps")).to_be_visible()
    expect(finding.get_by_role("button", name="Copy script")).to_be_visible()
    expect(finding.locator("figure")).to_have_count(0)


@needs_sim
def test_the_page_alone_says_which_widths_of_softmax_were_tried(visit, cli):
    calls = ("softmax(float16[2, 256], dim=-1)", "softmax(float32[2, 257], dim=-1)")
    assert cli("check --target sim --html r.html", *calls, "abs(float16[300])").status == 0
    page = visit(Path("r.html").read_text())
    page.get_by_role("link", name="What was tested").click()
    page.get_by_label("Filter tested ops").fill("softmax")
    (op := page.locator(".tested:visible")).locator("summary").click()
    column = op.locator("thead th").all_inner_texts().index("257 to 1,024")
    rows = op.locator("tbody", has_text="the last axis of input").locator("tr")
    cells = [rows.filter(has_text=d).locator("> *").nth(column) for d in ("float16", "float32")]
    assert [cell.inner_text() for cell in cells] == ["", "1"]
    assert colour_at(cells[0], 0.15) != colour_at(cells[1], 0.15)
    hole = "float16: no size of 1 to 64 or above 256 in the last axis of input"
    expect(op.get_by_text(hole)).to_be_visible()
