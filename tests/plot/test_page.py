"""The report: its figures, its command, and the page in a real browser."""

import json
import os
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest

import cifjax as cj

NAMES = ["<script>window.hit = 1</script>", '"><img src=x onerror=alert(1)>', "{{ 7 * 7 }}", "睡眠"]
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(600, 1)) * [2, 1.5, -1, 0.8] + rng.normal(size=(600, 4)) > 0
    return pd.DataFrame(rows * 1, columns=NAMES).assign(arm=["<b>", "&amp;"] * 300, id=range(600))


def test_every_figure_is_a_python_result_and_the_command_repeats_it(
    table, command, write, tmp_path
):
    path, page = write(table.to_csv(index=False)), tmp_path / "a page.html"
    flags = ["--by", "arm", "--drop", "id", "--method", "ml", "--out", page, "--json"]
    status, output, _ = command("report", path, *flags)
    found, first = json.loads(output), page.read_bytes()
    design = {"columns": NAMES, "categorical": "arm"}
    fit = cj.fit(table, "ml", **design)
    assert (status, found["fit"]["terms"]) == (0, fit.to_dict()["terms"])
    assert [own["accuracy"] for own in found["nodes"]] == fit.nodes()["accuracy"].tolist()
    assert found["comparison"]["statistic"] == cj.compare(table, "arm", drop="id").statistic
    assert found["decomposition"] == cj.decompose(table, **design).to_dict()
    assert 'left out on request: "id"' in found["notes"][0]
    page.unlink()
    command(*shlex.split(found["command"])[1:])
    assert page.read_bytes() == first

    again = cj.fit(table[NAMES], "ml").report(data=table, by="arm")
    assert again.comparison.statistic == pytest.approx(found["comparison"]["statistic"])
    assert again.command.startswith("cj.fit(data=data, method='ml', order=2, fdr=0.05, seed=0)")


def test_a_part_that_cannot_be_had_is_named_and_the_data_are_safe(table, write, tmp_path):
    found = cj.report(table, "ml", drop=["arm"], weights=table["id"] + 1, columns=NAMES)
    assert "sampling weights" in found.methods
    paired = cj.report(table.assign(id=table["id"] // 2), "ml", by="arm", paired="id")
    assert "random signs" in paired.methods
    alone = cj.report(table, "ml", columns=NAMES[:1])
    assert (alone.decomposition, "no information by order" in alone.notes[-1]) == (None, True)
    path = write(table.to_csv(index=False))
    with pytest.raises(ValueError, match="would be overwritten"):
        found.fit.report(path)


def test_a_fit_compares_its_groups_under_its_own_design(table):
    options = {"columns": NAMES, "covariates": "id", "weights": table["id"] + 300}
    found = cj.fit(table, "ml", **options).report(data=table, by="arm", weights=options["weights"])
    assert found.comparison.statistic == pytest.approx(
        cj.compare(table, "arm", **options).statistic
    )


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    if not (path := os.environ.get("CIFJAX_BROWSER") or shutil.which("chromium")):
        pytest.skip("needs chromium on PATH, or its path in CIFJAX_BROWSER")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=[*OFFLINE, "--disable-quic"])


def opened(browser, path, width):
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    troubles = []
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", troubles.append)
    page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request))
    page.goto(path.as_uri())
    assert troubles == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


@pytest.mark.slow
@pytest.mark.parametrize("width", [360, 1400])
def test_in_a_browser(width, table, browser, tmp_path):
    path = tmp_path / "report.html"
    found = cj.report(table, "ml", out=path, by="arm", drop="id", bootstrap=20)
    page = opened(browser, path, width)
    assert page.evaluate("window.hit") is None
    assert page.locator("#roles td:first-child").all_inner_texts() == NAMES
    assert page.locator("#groups th").nth(1).inner_text() == "arm = &amp;"
    assert page.evaluate("[...document.images].every((own) => own.naturalWidth > 0)")
    pairs = found.fit.to_frame().query("selected")
    for ascending in (False, True):
        page.locator("#terms").get_by_role("button", name="estimate").click()
        shown = page.locator("#terms td:first-child").all_inner_texts()
        assert shown == pairs.sort_values("estimate", ascending=ascending).index.tolist()
    page.locator("[data-node='3']").focus()
    own = sum(NAMES[3] in names for names in pairs["variables"])
    assert 0 < page.locator("path:not(.faint)").count() == own < len(pairs)


@pytest.mark.slow
def test_two_hundred_names_are_legible_and_apart(browser, tmp_path):
    flips = np.random.default_rng(0).random((400, 200)) < 0.2
    table = pd.DataFrame(flips.cumsum(axis=1) % 2).add_prefix("question ")
    fit = cj.fit(table, "ml", terms=[(i, i + 1) for i in range(199)])
    parts = dict.fromkeys(["nodes", "checks", "decomposition", "comparison"])
    variables = pd.DataFrame({"missing": 0}, list(table))
    cj.analysis.Findings(fit, variables, (), **parts, notes=(), command="").save(
        tmp_path / "a.html"
    )
    page = opened(browser, tmp_path / "a.html", 360)
    places = "[...document.querySelectorAll('svg g')].map((own) => own.getScreenCTM())"
    scale, *point = np.transpose(
        page.evaluate(f"{places}.map((m) => [Math.hypot(m.a, m.b), m.e, m.f])")
    )
    points = np.transpose(point)
    gaps = np.linalg.norm(points[:, None] - points, axis=2)[np.triu_indices(200, 1)]
    letters = 12 * scale.min()
    assert gaps.min() > letters >= 8
