"""What a first reader of the report needs: true claims, addresses, overlays and explanations."""

import json
import re

import pytest
from browsing import build, column, opened, plotted, wait_for_history
from nights import record, stepping, sweep

pytestmark = pytest.mark.slow

CASE = "matmul/vec/uniform-1pct"
GPU = {"machine": "a-runner-with-a-long-name-nvidia-h100-80gb-hbm3", "platform": "cuda"}
GPU_LABEL = " · ".join(GPU.values())
OVERLAPS = """plots => plots.flatMap(plot => {
  const labels = [...plot.querySelectorAll("text")].filter(x => x.style.visibility !== "hidden");
  const meet = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
  return labels.flatMap((a, i) => labels.slice(0, i)
    .filter(b => meet(a.getBoundingClientRect(), b.getBoundingClientRect()))
    .map(b => [a.textContent, b.textContent]));
})"""


def faster(records, factor):
    for one in records:
        times = one.metric == "time"
        yield record(
            0, one.case, one.impl, one.value / factor if times else one.value, run="gpu", **GPU,
            metric=one.metric, unit=one.unit, params=one.params,
        )  # fmt: skip


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    layer = {"params": json.dumps({"rows": 512, "cols": 2048, "nnz": 104_858})}
    records = [*sweep(0), *faster(sweep(0), 2000)]
    for impl, time in {"dense": 6, "bcoo": 9, "segment": 8, "mkl": 2, "prepared": 1}.items():
        records.append(record(0, "matmul/cols64/pruned", impl, time, **layer))
        for metric in ("compile", "prepare", "temp_bytes"):
            unit = "bytes" if "bytes" in metric else "seconds"
            records.append(record(0, "matmul/cols64/pruned", impl, 1234, metric=metric, unit=unit))
    return build(tmp_path_factory.mktemp("site"), records)


def focused(page):
    return page.evaluate("document.activeElement.textContent")


def test_every_claim_leads_to_its_plot(browser, site):
    with opened(browser, site) as (page, _):
        page.click(".losses a >> nth=0")
        page.wait_for_function("document.activeElement.closest('#operation')")
        assert plotted(page, "#operation", "layout.shapes.at(-1).y0") == [2.5]  # The fourth row.
        row = page.locator(".speedups tbody").last
        row.locator("a").first.click()
        page.wait_for_function("document.activeElement.closest('#operation')")
        assert page.input_value("#operation-operation") == row.locator("a").first.text_content()
        assert len(plotted(page, "#operation", "data")[0]) > 1
        for link in page.locator(".takeovers a").all():
            link.click()
            page.wait_for_function("document.activeElement.closest('figure')")
            density = re.search(r"about ([\d.]+%)", link.text_content())[1]
            marker = page.locator("figure:has(:focus) .annotation").text_content()
            assert marker.endswith(f"prepared at {density}")


def test_memory_has_a_marked_crossover_on_axes_that_survive_zooming(browser, site):
    with opened(browser, site) as (page, _):
        figure = page.locator("#crossovers figure", has_text="Memory with inputs").first
        # 12 bytes an entry against 4 an element.
        assert figure.locator(".annotation").text_content() == "dense passes prepared at 33%"
        assert figure.locator(".xtick").all_text_contents()[-1] == "60"
        canvas = figure.locator(".canvas")
        widths = canvas.evaluate("plot => plot.data.map(line => [line.y, line.line.width])")
        assert widths[1][0] == widths[2][0]
        assert widths[1][1] > widths[2][1] + 2
        zoom = {"xaxis.range": [1.3, 1.6], "yaxis.range": [3.3, 3.6]}
        canvas.evaluate("(plot, zoom) => Plotly.relayout(plot, zoom).then(() => {})", zoom)
        for ticks in (".xtick", ".ytick"):
            figure.locator(ticks).nth(2).wait_for(state="attached")


def test_a_view_survives_a_reload_a_new_window_and_back(browser, site):
    def view(page):
        controls = page.input_value("#filter"), page.input_value("#filter-implementation")
        return controls, column(page, "Time"), column(page, "Implementation")

    with opened(browser, site) as (page, _):
        page.fill("#filter", "vec box")
        page.select_option("#filter-implementation", "bcoo")
        for _ in range(2):
            page.click("#case-table th:has-text('Time')")
        page.locator("#crossovers .key button", has_text="bcoo").first.click()
        wanted, url = view(page), page.url
        assert (wanted[1][0][:7], wanted[2]) == ("30.0 ms", ["bcoo"] * 4)

        page.click("#case-table a >> nth=0")
        page.fill("#filter", "pruned")
        page.go_back()
        page.wait_for_function("document.getElementById('filter').value === 'vec box'")
        assert view(page) == wanted
        page.goto("about:blank")
        page.go_back()
        page.wait_for_selector("body[data-drawn]")
        assert view(page) == wanted
    with opened(browser, url) as (page, _):
        assert view(page) == wanted
        assert plotted(page, "#crossovers", "data.map(t => t.name)")[0] == ["dense", "prepared"]


def test_an_address_that_names_an_unknown_machine_says_so(browser, site):
    with opened(browser, f"{site}#case={CASE}&env=0badc0de") as (page, _):
        notice = page.inner_text("#history-notice")
        assert "a machine that is not in this report" in notice
        assert "0badc0de" not in notice
        assert page.text_content("#history-env option:checked") in notice

        page.select_option("#history-env", label=GPU_LABEL)
        page.select_option("#history-case", "matmul/cols64/pruned")
        page.wait_for_selector(f"#history-notice:has-text('{GPU_LABEL}')")
        assert not re.search(r"[0-9a-f]{8}", page.inner_text("#history-notice"))


def test_headings_stay_in_view_and_back_returns_to_the_place(browser, site):
    for width in (1280, 390):
        with opened(browser, site, width) as (page, _):
            link = page.locator("#case-table a").nth(22)
            link.evaluate("link => link.scrollIntoView({block: 'end'})")
            assert -1 <= page.locator("#case-table th").first.bounding_box()["y"] < 450
            place = link.bounding_box()["y"]
            link.click()
            page.wait_for_function("document.activeElement.textContent === 'History'")
            page.go_back()
            is_back = "([link, y]) => Math.abs(link.getBoundingClientRect().y - y) < 2"
            page.wait_for_function(is_back, arg=[link.element_handle(), place])


def test_a_comparison_says_what_it_left_out_and_why(browser, tmp_path):
    names = ("same", "absent", "broken", "resized", "edited")
    records = [record(0, name, "prepared", 1, case_version="1.1") for name in names]
    records += [
        record(1, "same", "prepared", 2, case_version="1.1", low=1, high=4, **GPU),
        record(1, "broken", "prepared", "failed", reason="no memory", **GPU),
        record(1, "resized", "prepared", 1, case_version="2.1", **GPU),
        record(1, "edited", "prepared", 1, case_version="1.2", **GPU),
    ]
    with opened(browser, build(tmp_path, records)) as (page, _):
        page.select_option("#compare-a", label="box · cpu")
        page.wait_for_selector("#compare-left-out:has-text('On B, the case')")
        assert page.locator("#compare-left-out li").all_inner_texts() == [
            "On B, the case was not run: absent",
            "On B, prepared has the status failed (no memory): broken",
            "The benchmark's code differs between A and B: edited",
            "The case's input or definition differs between A and B: resized",
        ]
        assert "2.00 s (1.00 s to 4.00 s)" in column(page, "Time")


def test_two_machines_are_laid_over_each_other_with_their_ratio(browser, site):
    with opened(browser, f"{site}#case={CASE}&impl=prepared") as (page, _):
        page.select_option("#history-with", "all")
        wait_for_history(page, 3)
        [[first], [second], [ratio]] = plotted(page, "#history", "data.map(t => t.y)")[0]
        assert ratio == pytest.approx(second / first)
        assert max(ratio, 1 / ratio) == pytest.approx(2000)
        assert re.search(r"takes (2,?000|0\.000500)\S the time", page.inner_text("#compare"))
        page.fill("#filter", "cuda")
        assert page.inner_text("#case-count") == "Showing 12 of 12."
        page.fill("#filter", "")
        assert page.eval_on_selector("#cases .scroll", "box => box.scrollWidth <= box.clientWidth")


def test_jax_releases_are_compared_on_one_machine(browser, tmp_path):
    old, new = record(0, CASE, "bcoo", 2, jax="0.9.1"), record(1, CASE, "bcoo", 3, jax="0.10.0")
    with opened(browser, build(tmp_path, [old, new])) as (page, _):
        for side, release in (("a", "0.9.1"), ("b", "0.10.0")):
            option = page.locator(f"#compare-{side} option", has_text=release)
            page.select_option(f"#compare-{side}", option.get_attribute("value"))
        page.wait_for_selector("#compare-summary:has-text('takes 1.50')")


def test_the_keyboard_reaches_plotted_values_and_follows_links(browser, site):
    with opened(browser, site) as (page, _):
        page.focus("nav a[href='#history']")
        page.keyboard.press("Enter")
        page.wait_for_function("document.activeElement.textContent === 'History'")
        for _ in range(20):
            page.keyboard.press("Tab")
            if focused(page) == "Values":
                break
        page.keyboard.press("Enter")
        page.wait_for_selector("#history .values td")
        assert re.search(r"dense: [\d.]+ \S?s", page.inner_text("#history .values"))


def test_a_dark_phone(browser, site):
    def brightness(colour):
        return max(map(float, re.findall(r"[\d.]+", colour)[:3]))

    phone = {"color_scheme": "dark", "has_touch": True, "is_mobile": True}
    with opened(browser, site, width=390, **phone) as (page, _):
        style = "one => getComputedStyle(one)"
        assert brightness(page.eval_on_selector("body", f"{style}.backgroundColor")) < 60
        assert brightness(page.eval_on_selector("#history .main-svg", f"{style}.background")) < 60
        assert brightness(page.eval_on_selector("#history .xtick text", f"{style}.fill")) > 180
        targets = page.locator(":is(nav a, td a, button, select, summary):visible")
        heights = targets.evaluate_all("all => all.map(x => x.getBoundingClientRect().height)")
        assert min(heights) >= 44
        assert page.eval_on_selector_all(".canvas", OVERLAPS) == []


def test_terms_and_sizes_are_explained_where_they_appear(browser, site):
    with opened(browser, site) as (page, _):
        assert "64 dense columns" in page.inner_text(".speedups")
        page.fill("#filter", "neural layer")
        assert re.search(r"neural layer.*512 . 2,048", column(page, "Case")[0])


def test_a_project_with_nothing_sparse_hears_nothing_of_it(browser, tmp_path):
    records = stepping("tests/test_a.py::test_solve[8]", "pytest", project="heat")
    with opened(browser, build(tmp_path, records)) as (page, _):
        assert page.title() == "heat report"
        text = page.text_content("main")
        assert "+50%" in text
        assert column(page, "Since last run")[0].startswith("-0.6% time 3.02 ms")
        assert not re.search(r"(?i)sparse|dense|bcoo|matri|jacobian", text)
