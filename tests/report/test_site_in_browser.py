"""The report in headless Chromium, opened from disk."""

import json
from datetime import timedelta
from pathlib import Path

import pytest
from browsing import build, column, opened, plotted, wait_for_history
from nights import START, record, stepping, sweep

from spbench.cli import main
from spbench.history import load_history

pytestmark = pytest.mark.slow

DATA = Path(__file__).parents[3] / "shared" / "data" / "asv-results"
HOSTILE = (
    """</script><img src=x onerror="window.hit=1"><a href="x">a</a>"""
    + "<b>&amp; %{y} {{7}} #&=+'\\/../"
    + "w" * 80
)
NOON = START + timedelta(days=23.5)
STEPPED = "reduce/rows/fem"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    records = [
        *sweep(23),
        *stepping(STEPPED, "prepared"),
        *stepping(STEPPED, "dense", factor=1),
        record(23, STEPPED, "prepared", 1e-3, run="edits", dirty=True, started=NOON),
        record(23, "model/cg/small", "stock-sparsify", "unsupported", reason="no rule"),
        record(23, "jacobian/heat/small", "asdex", 1, params='{"colours": 5}'),
        *(record(23, f"shard/mesh-{n}/fem", "prepared", 1 / n) for n in (1, 2)),
        *(record(23, f"grad/cols64/m{n}", "bcoo", 3 + n) for n in range(12)),
    ]
    return build(tmp_path_factory.mktemp("site"), records)


def test_the_first_screen_the_plots_and_the_table(browser, site):
    with opened(browser, site) as (page, requests):
        for answer in (".finding.bad", ".score", ".takeovers", ".losses li"):
            box = page.locator(answer).first.bounding_box()
            assert box["y"] + box["height"] < 900
        assert sum("/history/" in url for url in requests) == 1

        assert page.locator(".ytitle").all_text_contents() == [
            "Time per call (\N{MICRO SIGN}s, log scale)",
            "Memory with inputs (KiB, log scale)",
            "Time per call (ms)",
            "Time per call (s)",
        ]
        looks = plotted(page, "main", "data.map(t => [t.name, t.marker.color])")
        looks = {tuple(pair) for plot in looks for pair in plot}
        assert len(looks) == len(dict(looks)) == len({colour for _, colour in looks}) == 3

        assert page.inner_text("#case-count") == "Showing 25 of 30."
        page.click("#more")
        page.click("#case-table th:has-text('Time')")
        assert column(page, "Time")[:2] == ["5.00 \N{MICRO SIGN}s", "50.0 \N{MICRO SIGN}s"]
        page.click("#case-table th:has-text('Time')")
        assert column(page, "Time")[:2] == ["14.0 s", "13.0 s"]
        assert column(page, "Time")[-1] == "unsupported no rule"

        page.fill("#filter", "gradient")
        assert page.inner_text("#case-count") == "Showing 13 of 13."  # With conjugate gradients.
        page.fill("#filter", "-1PCT vec")
        assert column(page, "Implementation") == ["dense", "bcoo", "prepared"]
        page.select_option("#filter-implementation", "prepared")
        assert (column(page, "vs dense")[0][:4], column(page, "Noise")) == ("20.0", ["±5.0%"])
        page.fill("#filter", "rows")
        assert column(page, "Measured") == ["2026-01-24 dirty"]
        page.select_option("#filter-implementation", "asdex")
        assert page.inner_text("#case-count") == "No row matches."
        page.fill("#filter", "")
        assert column(page, "Colours") == ["5"]


def test_a_history_is_reached_from_a_finding_the_table_and_a_url(browser, site):
    with opened(browser, site, width=390) as (page, _):
        page.click(".finding a")
        wait_for_history(page, 2)  # The series that the finding names, and its dirty run.
        [[line, dirty]] = plotted(page, "#history", "data")
        assert (len(line["y"]), dirty["y"], dirty["marker"]["symbol"]) == (24, [1], "circle-open")
        assert plotted(page, "#history", "layout.shapes.map(shape => shape.x0)") == [[11.5]]
        assert line["y"][11] < 2.1 < 2.9 < line["y"][12]
        assert "+50%" in page.inner_text("#history-steps")
        assert 0 <= page.locator("#history-plot").bounding_box()["y"] < 900
        page.click("#history .key button:has-text('dense')")
        wait_for_history(page, 3)

        page.click("#case-table a:has-text('grad/cols64/m3')")
        wait_for_history(page, 1)
        assert plotted(page, "#history", "data[0].y") == [[6]]
        page.select_option("#history-case", "matmul/vec/uniform-1pct")
        wait_for_history(page, 3)
        page.select_option("#history-metric", "peak_bytes")
        page.wait_for_selector("#history .ytitle:has-text('Peak memory (KiB)')")
        page.reload()
        page.wait_for_selector("#history .ytitle:has-text('Peak memory (KiB)')")
        page.goto(f"{site}#case=gone")
        page.wait_for_selector('text=The case "gone" has no results')


def test_hostile_names_stay_text(browser, tmp_path):
    named = dict.fromkeys(("machine", "lane", "jax"), HOSTILE)
    params = json.dumps({"rows": HOSTILE, "nnz": 10**400, "colours": float("nan")})
    records = [
        *stepping(HOSTILE, HOSTILE, metric=HOSTILE, unit=HOSTILE, **named),
        *sweep(0, **named, commit="<b>x</b>"),
        record(23, HOSTILE, "bcoo", "failed", reason=HOSTILE, **named),
        record(23, "__proto__", "constructor", 0, params=params),
        *(record(23, f"shard/mesh-{n}/{HOSTILE}", HOSTILE, n) for n in (1, 2)),
        *(record(23, f"shard/mesh-{n}/{HOSTILE}", "dense", 3) for n in (1, 2)),
    ]
    with opened(browser, build(tmp_path, records), width=390) as (page, _):
        page.click(".finding a")
        assert page.input_value("#history-case") == HOSTILE
        assert page.text_content("#history .ytitle") == f"{HOSTILE} ({HOSTILE})"
        page.evaluate(
            "Plotly.Fx.hover(document.querySelector('#history .canvas'),"
            " [{curveNumber: 0, pointNumber: 3}])"
        )
        assert page.text_content("#history .hovertext").count(HOSTILE) == 3
        for place in ("#regressions", "#fastest", "#case-table", "#scaling", "#stock"):
            assert HOSTILE in page.text_content(place)
        assert page.locator("img, a[href=x], svg a").count() == 0
        assert page.evaluate("window.hit") is None


@pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")
@pytest.mark.parametrize("project", ["jumanji-jax-v2", "openblas-v2"])
def test_another_projects_asv_history_renders(browser, tmp_path, project):
    assert main(["ingest", str(DATA / project), "--results", str(tmp_path)]) == 0
    history = load_history(tmp_path)
    with opened(browser, build(tmp_path)) as (page, _):
        assert page.locator("#history-case option").count() == history.case.nunique()
        shown = history[history.case == page.input_value("#history-case")].dropna(subset="value")
        label = page.text_content("#history-env option:checked")
        shown = shown[[row.machine in label and row.lane in label for row in shown.itertuples()]]
        assert page.locator("#history .point").count() == len(shown) > 0
