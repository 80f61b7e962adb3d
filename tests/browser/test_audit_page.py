"""An audit's page shows the model's tree with the guilty op, and the error by layer."""

from pathlib import Path

from tests.support import ROOT

SCRIPTS = ROOT / "tests/audit/scripts"


def test_the_guilty_module_is_in_view_and_leads_to_its_finding(cli, visit):
    Path("plant.py").write_text(
        f"import sys; sys.path.append({str(SCRIPTS)!r})\n"
        "import faults; faults.plant(addmm='biased_if_wide')"
    )
    assert (
        cli("audit --target sim --import plant.py --html r.html", SCRIPTS / "model.py").status == 1
    )
    page = visit(Path("r.html").read_text())
    guilty = page.locator("#model .guilty")
    assert guilty.get_attribute("data-path") == "layers.0.down" and guilty.is_visible()
    assert not page.locator('[data-path="layers.2.down"]').is_visible()
    page.locator('[data-path="layers.2"]').click()
    assert "✕ addmm" in page.locator('[data-path="layers.2.down"]').inner_text()
    guilty.get_by_role("link").click()
    assert "addmm in layers.0.down, at step 0" in page.locator(".finding:target").inner_text()
    # The device's line leaves the CPU's, upwards.
    device, cpu = (page.locator(f"polyline.on-{x}").bounding_box() for x in ("device", "cpu"))
    assert device["y"] < cpu["y"] - 50 and device["width"] > 500


def test_a_clean_run_says_so_and_marks_its_first_overflow(cli, visit):
    Path("model.py").write_text(
        "import torch\n"
        "model = torch.nn.Sequential(*[torch.nn.Linear(8, 8) for _ in range(4)]).half()\n"
        "model[2].weight.data.fill_(6e4), model[1].bias.data.fill_(9)\n"
        "model.to('npu')(torch.randn(3, 8).half().to('npu'))\n"
    )
    assert cli("audit --target sim --html r.html model.py").status == 0
    page = visit(Path("r.html").read_text())
    assert page.get_by_text("No op that was checked is wrong.").is_visible()
    mark = page.locator("#error .mark text").first
    assert mark.is_visible() and mark.text_content() == "first half-precision overflow: addmm in 2"
    assert page.locator("#error circle").count() >= 2
