"""The report: its figures, its command, and the page in a real browser."""

import io
import json
import os
import shlex
import shutil
from xml.etree import ElementTree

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


def to_rounding(value):
    """A report runs small programs in NumPy, where the other verbs may compile them."""
    if isinstance(value, dict):
        return {key: to_rounding(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(to_rounding, value))
    return pytest.approx(value, rel=1e-9) if isinstance(value, float) else value


def test_every_figure_is_a_python_result_and_the_command_repeats_it(
    table, command, write, tmp_path
):
    path, page = write(table.to_csv(index=False)), tmp_path / "a page.html"
    flags = ["--by", "arm", "--drop", "id", "--method", "ml", "--out", page, "--json"]
    status, output, _ = command("report", path, *flags)
    found, first = json.loads(output), page.read_bytes()
    design = {"columns": NAMES, "categorical": "arm"}
    fit = cj.fit(table, "ml", **design)
    assert (status, found["fit"]["terms"]) == (0, to_rounding(fit.to_dict()["terms"]))
    accuracies = [own["accuracy"] for own in found["nodes"]]
    assert accuracies == to_rounding(fit.nodes()["accuracy"].tolist())
    statistic = cj.compare(table, "arm", drop="id").statistic
    assert found["comparison"]["statistic"] == to_rounding(statistic)
    assert found["decomposition"] == to_rounding(cj.decompose(table, **design).to_dict())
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


def test_the_finding_and_the_methods_say_what_was_done(table, write):
    table.loc[:9, NAMES] = np.nan
    path = write(table.to_csv(index=False))
    found = cj.report(path, "ml", columns=NAMES, scale="odds")
    assert found.title == f"{path.stem}: the network of 4 variables"
    strongest = found.fit.to_frame("odds").iloc[4]
    assert f"odds ratio {strongest['estimate']:.3f}" in found.finding[1]
    assert "We excluded 10 rows with no value." in found.methods
    assert "Wald's" in found.methods
    assert "percentile" not in found.methods
    assert all(work.split(",")[0] in found.methods for work in found.references)
    assert f"{found.ranks.table['first'].iloc[0]:.0%} of 40 refits" in found.ranks.finding


def test_the_verdict_names_a_miss_that_its_table_has():
    rng = np.random.default_rng(0)
    x = rng.random((1500, 4)) < 0.5
    x[:, 2] = np.where(rng.random(1500) < 0.3, x[:, 0] ^ x[:, 1], x[:, 2])
    verdict = cj.report(x * 1).verdict
    assert verdict.p_value < 1e-6
    assert verdict.evidence.index[0].removeprefix("all ") in verdict.sentence
    assert cj.report(rng.random((1500, 4)) < 0.5).verdict.p_value > 0.05


def test_chance_has_no_share_of_the_information():
    rng = np.random.default_rng(0)
    x = (rng.random((600, 7)) < 0.35).cumsum(axis=1) % 2
    pairs, *higher = cj.decompose(x).orders
    assert (
        pairs.share > 0.85 > 0.8 > pairs.information / sum(o.information for o in (pairs, *higher))
    )


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    if not (path := os.environ.get("CIFJAX_BROWSER") or shutil.which("chromium")):
        pytest.skip("needs chromium on PATH, or its path in CIFJAX_BROWSER")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=[*OFFLINE, "--disable-quic"])


def opened(browser, path, width, **options):
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
    troubles = []
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", troubles.append)
    page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request))
    page.goto(path.as_uri())
    assert troubles == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


def boxes(page, selector):
    """Return each element's left, top, right and bottom."""
    corners = "(all) => all.map((one) => one.getBoundingClientRect().toJSON())"
    each = page.eval_on_selector_all(selector, corners)
    return np.array([[box[side] for side in ("left", "top", "right", "bottom")] for box in each])


def saved(page, link):
    with page.expect_download() as download:
        link.click()
    return download.value.path().read_text(encoding="utf-8-sig")


@pytest.mark.slow
def test_in_a_browser(table, browser, tmp_path):
    path = tmp_path / "report.html"
    names = [*NAMES[:2], "=1+1 & 50% \\input{x}", NAMES[3]]
    table = table.rename(columns={NAMES[2]: names[2]})
    found = cj.report(table, "ml", out=path, by="arm", drop="id", bootstrap=20, power=[100])
    phone = opened(browser, path, 375, color_scheme="dark")
    assert boxes(phone, "svg")[:, 2].max() <= 375
    assert phone.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 20, 20)"

    page = opened(browser, path, 1400)
    assert page.evaluate("window.hit") is None
    assert boxes(page, "#finding, #network svg")[:, 3].max() < 800
    assert page.locator("#roles tbody").first.locator("td:first-child").all_inner_texts() == names
    assert page.locator("#groups th").nth(1).inner_text() == "arm = &amp;"
    terms = page.locator("#terms .table").first
    shown = terms.locator("tbody").first.locator("tr:visible td:first-child").all_inner_texts
    pairs = found.fit.to_frame().query("selected")
    for ascending in (False, True):
        terms.get_by_role("button", name="estimate").click()
        assert shown() == pairs.sort_values("estimate", ascending=ascending).index.tolist()
    terms.get_by_role("button", name="Sort by size").click()
    assert shown() == pairs["estimate"].abs().sort_values(ascending=False).index.tolist()
    terms.get_by_role("searchbox").fill("睡眠 input")
    assert shown() == [f"{names[2]}:睡眠"]
    page.locator("#network [data-node='3']").focus()
    own = sum(NAMES[3] in pair for pair in pairs["variables"])
    assert 0 < page.locator("[data-edge]:not(.faint)").count() == own < len(pairs)

    exported = pd.read_csv(io.StringIO(saved(page, terms.get_by_role("link", name="CSV"))))
    assert "'" + names[2] in list(exported["term"])
    assert sorted(exported["estimate"]) == pytest.approx(sorted(found.fit.estimate))
    latex = saved(page, terms.get_by_role("link", name="LaTeX"))
    assert r"=1+1 \& 50\% \textbackslash{}input\{x\}" in latex
    picture = ElementTree.fromstring(saved(page, page.locator("#network figure a")))
    assert {"positive", "negative", "睡眠"} <= {text.strip() for text in picture.itertext()}

    # A4 is the narrower sheet, and has so many pixels within the margins.
    page.set_viewport_size({"width": 688, "height": 1000})
    page.emulate_media(media="print")
    assert boxes(page, "table, svg")[:, 2].max() <= 688


@pytest.mark.slow
def test_sixty_long_names_lie_apart_and_linked_ones_near(browser, tmp_path):
    flips = np.random.default_rng(0).random((400, 60)) < 0.2
    words = ["MWM worry", "a question on how well one sleeps at night", "x"]
    names = [f"{words[i % 3]} {i}" for i in range(60)]
    fit = cj.fit(
        pd.DataFrame(flips.cumsum(axis=1) % 2, columns=names),
        "ml",
        terms=[(i // 3, i + 1) for i in range(59)],
    )
    parts = dict.fromkeys(["nodes", "checks", "decomposition", "comparison"])
    variables = pd.DataFrame({"missing": 0}, names).rename_axis("variable")
    cj.analysis.Findings(fit, variables, (), **parts, notes=(), command="").save(
        tmp_path / "a.html"
    )
    page = opened(browser, tmp_path / "a.html", 1400)
    labels = boxes(page, "[data-name]")
    apart = (labels[:, None, 2:] <= labels[:, :2]).any(axis=2)
    assert len(labels) == 60
    assert (apart | apart.T)[np.triu_indices(60, 1)].all()
    distances = np.linalg.norm(labels[:, None] - labels, axis=2)
    linked = np.transpose([fit.terms[place] for place in np.flatnonzero(fit.selected)])
    assert distances[*linked].mean() < distances.mean() / 2


@pytest.mark.slow
@pytest.mark.busy
def test_a_wide_table_says_that_its_ranks_are_not_measured():
    x = (np.random.default_rng(0).random((600, 70)) < 0.3).cumsum(axis=1) % 2
    found = cj.report(x, time=False)
    assert (found.ranks, len(found.targets)) == (None, 70)
    assert "ranks-unmeasured" in [note.kind for note in found.notes]
