"""The report, in a real browser and in a notebook."""

import math
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import sync_playwright

import dfo_dist
from dfo_dist.cli.report.history import History
from dfo_dist.cli.report.run_plots import _Bars, _paint, _parts_where
from dfo_dist.runtime.programs import EvaluationFailed
from dfo_dist.simulators import Function
from tests.cli.calibrations import GROUP, large, small

MARKUP = "<script>document.title='ran'</script><img src=x> $\\frac$ &amp;"
NAME = "<b>$k_{$</b>"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """A fit with failures and restarts, and with markup wherever a user's text can stand."""
    folder = tmp_path_factory.mktemp("report")
    t = np.linspace(0, 4, 12)
    rows = "".join(f"{time},{3 * math.exp(-time / 2) + 0.02 * (-1) ** i}\n" for i, time in enumerate(t))
    (folder / "y.csv").write_text("t,y\n" + rows)
    calls = iter(range(10**6))

    def decay(x):
        if next(calls) % 11 == 5:
            raise EvaluationFailed(f"diverged at {x[0]}\n--- stderr ---\n{MARKUP}")
        time.sleep(0.002)
        return {"t": t, "y": x[0] * np.exp(-x[1] * t), MARKUP: x[0]}

    simulation = Function(
        decay,
        parameters={"a": {"start": 1, "lower": 0}, NAME: {"start": 2, "lower": 0.01, "upper": 10, "log": True}},
        outputs={"y": {"observations": "y.csv"}, MARKUP: {"target": 3}},
        folder=folder,
    )
    with ThreadPoolExecutor(4) as pool:
        return simulation.optimize(executor=pool, workers=4, seek_global=True, max_evals=300, run_dir=folder / "run")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "this test needs Chromium: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


def test_the_page_in_a_browser(result, browser, dfo, tmp_path):
    path = tmp_path / "alone.html"
    assert dfo("report", result.run_dir, "-o", path).stdout.strip() == str(path)
    page, requests, complaints = browser.new_context(offline=True).new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert not complaints
    assert page.title() == "run: dfo-dist report"
    assert page.locator("script, img").count() == 0

    for section, words in {
        "convergence": ["wall time (s)", "evaluations", "best so far", "failed", "restart"],
        "parameters": [f"{NAME} (log)", "one standard error", "bound"],
        "fit": ["observed", "simulated", "Weighted residuals"],
        "timeline": ["trainer", "perturbation", "busy"],
        "time": ["start-up", "solver", "training, hidden", "idle"],
    }.items():
        plot = page.locator(f"#{section} svg")
        assert plot.bounding_box()["height"] > 80
        assert [word for word in words if word not in plot.text_content()] == []
    cells = page.locator("#parameters tbody tr").nth(1).locator("td").all_inner_texts()
    assert cells[0] == NAME
    assert [float(cell) for cell in cells[1:6]] == pytest.approx([0.5, result.x_errors[1], 2, 0.01, 10], rel=0.06)
    assert page.locator("#restarts tbody tr").count() >= 1

    page.click("nav >> text=Failures")
    assert page.locator("#failures summary").inner_text().startswith(f"{result.nfail} × failed: diverged")
    assert MARKUP in page.locator("#failures pre").inner_text()
    page.click("#failures summary")
    assert not page.locator("#failures pre").is_visible()
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_a_calibration_in_a_browser(browser, tmp_path):
    result, page, complaints = small(tmp_path), browser.new_context(offline=True).new_page(), []
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(dfo_dist.report(result.run_dir).save(tmp_path / "page.html").as_uri())
    assert not complaints and page.locator("script, img, i").count() == 0
    for section, words in {
        "prior": ["rate (log)", "prior ± sigma"],
        "correlations": ["depth", "inflow", "1.00"],
        "scatter": [GROUP, "flow", "hollow: not fitted"],
        "costs": [GROUP, "(prior)"],
        "forecasts": ["late", "observed", f"{result.outputs['delay']:.5g} ± ", ", undetermined"],
    }.items():
        page.click(f"nav a[href='#{section}']")
        plot = page.locator(f"#{section} svg")
        assert plot.bounding_box()["height"] > 80
        assert [word for word in words if word not in plot.text_content()] == []
    costs = page.locator("#costs tbody td:nth-child(3)").all_inner_texts()
    assert len(costs) == 3 and sum(map(float, costs)) == pytest.approx(result.cost, rel=1e-3)
    assert page.locator("#forecasts tbody td:first-child").all_inner_texts() == ["late", "delay", "spare"]
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_a_large_calibration_lists_everything_and_says_what_it_condenses(browser, tmp_path):
    result, page = large(), browser.new_context(offline=True).new_page()
    path = dfo_dist.report(result).save(tmp_path / "page.html")
    assert path.stat().st_size < 1.5e6
    page.goto(path.as_uri())
    listed = page.eval_on_selector_all("td:first-child", "cells => cells.map(cell => cell.textContent)")
    assert {*result.outputs, *result.problem.names, *(each.group for each in result.problem.series)} <= set(listed)
    for section, words in {
        "fit": "the costliest 8 of 30 series and the costliest 40 of 2,000 single values",
        "forecasts": "the first 40 of 200 single values",
        "scatter": "The 6 costliest groups",
        "costs": "The last bar adds up",
        "correlations": "a block of 2 × 2",
    }.items():
        assert words in page.locator(f"#{section} .note").inner_text()
    assert page.locator("#fit td").first.inner_text() == "h1234"
    folded = page.locator("#fit details td").first
    assert not folded.is_visible()
    page.click("#fit summary")
    assert folded.is_visible()


def test_a_notebook_shows_the_same_plots(result, browser):
    report = dfo_dist.report(result)
    assert list(report.figures)[:5] == ["convergence", "timeline", "time", "parameters", "fit"]
    assert report.figures["fit"]._repr_svg_().startswith("<svg")
    best = next(line for line in report.figures["convergence"].axes[1].lines if line.get_label() == "best so far")
    assert best.get_ydata()[-1] == np.nanmin(result.history["value"].to_numpy())
    bars = report.figures["timeline"].axes[0].collections
    assert sum(len(kind.get_paths()) for kind in bars) == np.isfinite(result.history["started"].to_numpy()).sum()
    page = browser.new_context(offline=True).new_page()
    page.set_content(report._repr_html_())
    assert page.frame_locator("iframe").locator("figure svg").count() == len(report.figures)


def test_lanes_never_overlap_and_exposed_training_agrees_with_the_accounts(result):
    history = History(result)
    lane, labels = history.lanes()
    for i in range(len(labels)):
        rows = np.flatnonzero(history.timed & (lane == i))
        rows = rows[np.argsort(history.started[rows])]
        assert (history.started[rows][1:] >= history.finished[rows][:-1]).all()
    hidden, exposed = (np.diff(_parts_where(history.training, *history.busy(), busy)).sum() for busy in (True, False))
    assert [hidden, hidden + exposed] == pytest.approx([result.timing.training_hidden, result.timing.training])
    spans, moments, counts = np.array([[0, 4.5], [4.6, 7]]), np.array([1.0, 2, 4, 5]), np.array([1.0, 0, 1, 0])
    assert _parts_where(spans, moments, counts, False).tolist() == [[0, 1], [2, 4], [5, 7]]
    assert _parts_where(spans, moments, counts, True).tolist() == [[1, 2], [4, 4.5], [4.6, 5]]


def test_a_dense_timeline_shows_each_lanes_true_share_of_busy_time():
    spans = np.sort(np.random.default_rng(0).random(20_000)).reshape(-1, 2)
    lanes = (np.arange(len(spans)) % 4 == 0).astype(int)
    darkness = 1 - _paint([_Bars("trial", "black", spans, lanes)], 2, 1.0).mean(axis=(1, 2))
    assert darkness == pytest.approx([np.diff(spans[lanes == lane]).sum() for lane in (0, 1)])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[], [np.nan], [0, 0], [-1e300, 1e300, 3], [1e300, 1e-300, 0], [5, 5]])
def test_any_history_from_ask_and_tell(values):
    optimizer = dfo_dist.Optimizer([1.0, 0.0], bounds=[(None, None), (0, 0)])
    result = optimizer.result()
    x = pa.array([[1.0, 0.0]] * len(values), result.history["x"].type)
    columns = {"round": [1] * len(values), "purpose": ["trial"] * len(values), "outcome": ["ok"] * len(values)}
    result.history = pa.table({**columns, "x": x, "value": pa.array(values, pa.float64())}, result.history.schema)
    assert "No times were recorded" in dfo_dist.report(result).html()
