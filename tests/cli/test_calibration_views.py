"""The numbers behind a calibration's plots and its summary in the terminal."""

import numpy as np
import pytest

import dfo_dist
from dfo_dist.cli import summary
from dfo_dist.cli.report import group_plots, output_plots, parameter_plots
from dfo_dist.simulators import Function
from tests.cli.calibrations import GROUP, large, made, output, small
from tests.goals.aquifer import INLINE

FAST = INLINE | {"run_dir": False, "seed": 0}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return small(tmp_path_factory.mktemp("calibration"))


@pytest.fixture(scope="module")
def figures(result):
    return dfo_dist.report(result.run_dir).figures


def points(axes):
    return np.concatenate([line.get_xydata() for line in axes.lines if line.get_linestyle() == "None"])


def scatter(*outputs):
    return group_plots.scatter(summary.Breakdown(made(outputs)))


def test_shares_are_those_of_the_loss_and_the_prior(result):
    r = np.abs(result.fun)
    huber = np.where(r <= 1.5, r**2 / 2, 1.5 * r - 1.5**2 / 2)
    prior = ((result.x[0] - 2.5) / 0.4) ** 2 / 2 + (np.log(result.x[1] / 0.3) / 0.5) ** 2 / 2
    expected = {GROUP: huber[:20].sum() + huber[40], "flow": huber[20:40].sum(), "(prior)": prior}
    assert r.max() > 10 and sum(expected.values()) == pytest.approx(result.cost)
    for each in result, dfo_dist.load(result.run_dir):
        assert {share.name: share.cost for share in summary.Breakdown(each).shares} == pytest.approx(expected)


@pytest.mark.parametrize("method", ["trust-region", "fd"])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_plain_residuals_share_the_cost_with_a_correlated_prior(method, noise):
    rng, prior = np.random.default_rng(0), ([0, 1], [[4, 1], [1, 9]])
    residuals = lambda x: x[0] + x[1] * np.arange(9) - np.arange(9) ** 1.5 + noise * rng.normal(size=9)  # noqa: E731
    result = dfo_dist.least_squares(residuals, [1, 1], prior=prior, loss="cauchy", method=method, max_evals=150, **FAST)
    parts = summary.Breakdown(result)
    assert {"residuals", "(prior)"} <= {share.name for share in parts.shares}
    assert parts.total == pytest.approx(result.cost)
    assert [each.prior for each in summary.parameters(result)] == [(0, 2), (1, 3)]


def test_the_terminal(result, dfo):
    text = dfo("status", result.run_dir).stdout
    rows = [line.split() for line in text.splitlines()]
    head, flow, _ = (each.cost for each in summary.Breakdown(result).fitted)
    assert next(row for row in rows if row[:1] == ["head"])[-2:] == [f"{head:.4g}", GROUP]
    assert ["flow", "20", f"{flow:.4g}", f"{flow / result.cost:.1%}"] in rows
    assert ["delay", f"{result.outputs['delay']:.8g}", f"{result.output_errors['delay']:.2g}"] in rows
    assert ["spare", f"{result.outputs['spare']:.8g}", "undetermined"] in rows
    for words in "0.3 ± 0.5 in ln", "off by a factor of 1.0", "20 values, off by 0.0", "huber, with f_scale = 1.5":
        assert words in text


def test_the_terminal_keeps_what_matters_of_a_large_result_and_counts_the_rest():
    result = large()
    result.undetermined = [250]
    rows = [each.cells() for each in summary.variables(result)]
    assert [row[0] for row in rows[-3:]] == ["k48", "k250", "250 more, in the report"]
    (_, fitted), (_, groups), (_, forecasts) = summary.output_tables(result)
    assert len(fitted) == len(groups) == len(forecasts) == 21
    assert fitted[0][0] == "h1234" and fitted[-1][0] == "2,010 more, in the report"
    assert sum(float(row[3]) for row in fitted) == pytest.approx(result.fun @ result.fun / 2, rel=1e-3)
    assert sum(float(row[2]) for row in groups) == pytest.approx(result.cost, rel=1e-3)
    assert [row[0] for row in groups[-2:]] == ["(prior)", "131 other groups"]


def test_the_scatter_has_every_observation_once(figures):
    assert [len(points(axes)) for axes in figures["scatter"].axes] == [61, 41]
    result = large()
    axes, beside = group_plots.scatter(summary.Breakdown(result)).axes
    assert len(points(axes)) == 8000 and sorted(points(beside)[:, 1]) == sorted(result.fun)


@pytest.mark.parametrize(("log", "scale"), [(False, "linear"), (True, "log")])
def test_like_groups_keep_their_units(log, scale):
    axes = scatter(output("a", [11, 19], [10, 20], log=log), output("b", [16, 31], [15, 30])).axes[0]
    assert axes.get_xscale() == axes.get_yscale() == scale
    assert sorted(points(axes).tolist()) == [[10, 11], [15, 16], [20, 19], [30, 31]]


def test_unlike_groups_each_get_the_whole_line():
    plot = scatter(
        output("pressure", [100_010, 100_900], [100_000, 100_100]),
        output("trace", [1e-8, 1e-6], [1e-9, 1e-5], log=True),
        output("lone", -3, -4),
    )
    expected = [[0, 0.1], [0, 0.25], [0.5, 0.75], [1, 0.75], [1, 1.5]]
    np.testing.assert_allclose(sorted(points(plot.axes[0]).round(9).tolist()), expected)
    assert "relative error. Far values" in plot.notes[0]


def test_the_prior_plot_is_in_the_priors_sigmas(result, figures):
    (depth, rate), errors = result.x[:2], result.x_errors
    moved, narrowed = (points(axes)[:, 0] for axes in figures["prior"].axes)
    assert moved == pytest.approx([(depth - 2.5) / 0.4, np.log(rate / 0.3) / 0.5])
    assert narrowed == pytest.approx([errors[0] / 0.4, errors[1] / rate / 0.5])


def test_correlations_leave_out_tied_fixed_and_undetermined_parameters(result, figures):
    errors, plot = result.x_errors[:3], figures["correlations"]
    np.testing.assert_allclose(plot.axes[0].images[0].get_array(), result.covariance[:3, :3] / np.outer(errors, errors))
    assert plot.notes[0].endswith("without a standard error: 3.")


def test_one_strong_pair_among_many_parameters_is_not_lost():
    result = large()
    correlations = parameter_plots.Correlations(result, summary.parameters(result))
    cells = correlations.plot().axes[0].images[0].get_array()
    assert np.argwhere(cells).tolist() == [[8, 145], [145, 8]] and cells[8, 145] == -0.9
    assert correlations.strongest(10) == [["k17", "k290", "-0.9000"]]


def test_a_vector_forecast_has_its_errors_and_names_those_that_it_lacks():
    result = made([output("a", 1, 2), output("future", [10, 20, 30, 40])])
    result.output_errors["future"][2:] = np.inf, np.nan
    parts = summary.Breakdown(result)
    bars = output_plots.forecasts(parts).axes[0].collections[0].get_segments()
    assert [bar[:, 1].tolist() for bar in bars if len(bar)] == [[9, 11], [18, 22]]
    assert parts.others[0].forecast_cells(True) == ["future", "10 to 40", "1 to 2, undetermined, unknown", ""]


@pytest.mark.filterwarnings("error")
def test_zeros_and_unknown_errors():
    outputs = [output("a", 0, 0), output("b", [0, 0], [0, 0]), output("c", 0), output("d", [1, 2], [1, 2], weight=0)]
    result = made(outputs, sigma=1.0)
    result.update(output_errors=None, x_errors=None, covariance=None)
    page = dfo_dist.report(result).html()
    assert "unknown" in page and "not known for 1 of these 1" in page and "Correlations" not in page


def test_the_other_outputs_of_a_minimisation_are_listed():
    outputs = {"drag": {"minimize": True}, "lift": {}}
    wing = Function(lambda x: {"drag": (x - 2) ** 2, "lift": 7.25}, parameters={"x": {"start": 1}}, outputs=outputs)
    page = dfo_dist.report(wing.optimize(max_evals=9, **FAST)).html()
    assert "7.25" in page.split("<h2>Other outputs</h2>")[1].split("</section>")[0]
