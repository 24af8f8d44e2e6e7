"""PEST set-ups as they stand. The model is y = a·exp(−k·t) + c + d, and pyemu reads the results."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import brentq, least_squares

import dfo_dist
from dfo_dist.runtime.programs import EvaluationFailed
from dfo_dist.simulators.pest import PestCase

pytestmark = pytest.mark.filterwarnings("ignore:::pyemu.*")
INLINE = {"executor": "inline", "workers": 4, "progress": False}
TIMES = np.arange(1.0, 9)
MEASURED = np.array([4.55, 3.71, 3.24, 2.73, 2.48, 2.16, 2.05, 0])
WEIGHTS = np.array([20.0, 20, 20, 10, 10, 10, 0, 0])
MODEL = """#!/bin/sh
awk '{ for (t = 1; t <= 8; t++) printf "t %d y %.12e\\n", t, $1 * exp(-$2 * t) + $3 + $4 }' model.in > out/model.out
"""
OBSERVATIONS = [(f"y{i + 1}", MEASURED[i], WEIGHTS[i], "early" if i < 3 else "late") for i in range(8)]
CONTROL = f"""pcf
* control data
restart estimation
4 8 1 1 3
1 1 single point 1 0 0
10 2 0.3 0.03 10
10 10 0.001
0.1
0 0.01 3 3 0.01 3
0 0 0
* parameter groups
all relative 0.01 0 switch 2 parabolic
* parameter data
a log factor 2 0.1 50 all 1 0 1
k log factor 5 0.5 20 rate 0.1 -0.05 1
c tied factor 0.5 0.4 0.6 all 1 0 1
d fixed factor 0.25 0 0 all 2 0 1
c a
* observation groups
early
late
regul_k
* observation data
{"".join(" ".join(map(str, row)) + chr(10) for row in OBSERVATIONS)}* model command line
model.sh
* model input/output
model.tpl model.in
model.ins out/model.out
* prior information
pi1 1.0 * log(k) - 0.5 * log(c) = 0.6 8 regul_k
++forecasts(y8) lambdas(1, 10)
"""
SECOND_VERSION = """pcf version=2
* control data keyword
pestmode estimation
forecasts y8
* parameter data external
tables/parameters.csv
* observation data external
early.csv sep ;
late.dat sep w missing_values -
* model command line
model.sh
* model input external
in.csv
* model output
model.ins out/model.out
* prior information external
prior.csv
"""


def simulated(a, k):
    return a * np.exp(-(0.1 * k - 0.05) * TIMES) + a / 4 + 0.5


def residuals(logs, factor=1.0, weights=WEIGHTS):
    a, k = np.exp(logs)
    return np.append(weights * (simulated(a, k) - MEASURED), factor * 8 * (np.log10(k) - np.log10(a / 4) / 2 - 0.6))


def best(function=residuals, **keywords):
    return least_squares(function, np.log([2, 5]), kwargs=keywords, ftol=1e-12)


def phi_of(checked):
    return float(checked.stdout.split("phi is ")[1].split(";")[0])


@pytest.fixture
def control(write):
    def control(*changes, text=CONTROL):
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        write("model.sh", MODEL)
        write("model.tpl", "ptf ~\n" + " ".join(f"~{name:<18}~" for name in "AKcd") + "\n")
        write("model.ins", "pif ~\n" + "".join(f"l1 ~y~ !Y{i}!\n" for i in range(1, 9)))
        write("out/model.out", "t 1 y 0\n" * 8)
        return write("case.pst", text.encode())

    return control


def test_a_set_up_is_run_as_it_stands_and_pyemu_reads_the_results(control, dfo, write, tmp_path):
    import pyemu

    path, expected = control(), best()
    write("case.par", "the user's own")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    assert phi_of(dfo("check", path)) == pytest.approx((residuals(np.log([2, 5])) ** 2).sum(), rel=1e-9)
    ran = dfo("run", path, "--json", "--executor", "inline", "--workers", 4)
    result, (a, k) = json.loads(ran.stdout), np.exp(expected.x)
    assert ran.exit_code == 0 and result["cost"] == pytest.approx(expected.cost, rel=1e-3)
    assert result["x"] == pytest.approx({"a": a, "k": k, "c": a / 4, "d": 0.25}, rel=1e-3)
    slopes = [(simulated(*np.exp(expected.x + 1e-6 * e))[-1] - simulated(a, k)[-1]) / 1e-6 for e in np.eye(2)]
    error = np.sqrt(slopes @ np.linalg.solve(expected.jac.T @ expected.jac, slopes))
    assert result["output_errors"]["y8"] == pytest.approx(error, rel=0.02)
    assert {file: file.read_bytes() for file in before} == before
    assert {file.name for file in tmp_path.iterdir()} == {file.name for file in before} - {"model.out"} | {
        "out",
        "dfo-runs",
    }

    theirs = pyemu.Pst(str(path), resfile=str(tmp_path / "dfo-runs/case/case.rei"))
    assert theirs.phi == pytest.approx(2 * result["cost"], rel=1e-9)
    theirs.parrep(str(tmp_path / "dfo-runs/case/case.par"), enforce_bounds=False)
    assert theirs.parameter_data.parval1.to_dict() == pytest.approx(result["x"], rel=1e-12)
    assert json.loads(dfo("status", path, "--json").stdout)["cost"] == result["cost"]
    assert dfo("report", path).exit_code == 0 and "y8" in (tmp_path / "dfo-runs/case/report.html").read_text()


def test_new_weights_and_equations_reuse_the_simulations(control, tmp_path):
    folder = tmp_path / "dfo-runs/case"
    first = PestCase(control()).optimize(run_dir=folder, **INLINE)
    path = control(("2.05 0.0 late", "2.05 30 early"), ("0.6 8 regul", "0.6 16 regul"))
    second = PestCase(path).optimize(run_dir=folder, **INLINE)
    expected = best(factor=2, weights=np.where(TIMES == 7, 30, WEIGHTS))
    assert second.cost == pytest.approx(expected.cost, rel=1e-3)
    assert second.nfev - first.nfev < first.nfev
    (folder / "result.json").unlink()  # as after a kill: the equations must come from the record
    assert dfo_dist.load(folder).cost == pytest.approx(second.cost, rel=1e-3)


def test_the_command_line_gives_what_a_control_file_cannot(control, dfo, tmp_path):
    run = "run", control(("model.sh", "sleep 0.05; model.sh")), "--json", "--executor", "inline", "--run-dir"
    assert json.loads(dfo(*run, tmp_path / "slow", "--timeout", 0.01).stdout)["reason"] == "objective_failed"
    path = control()
    first = json.loads(dfo(*run, tmp_path / "first").stdout)
    path.write_text(
        path.read_text().replace("factor 2 0.1", "factor 3 0.1").replace("factor 0.5 0.4", "factor 0.75 0.4")
    )
    second = json.loads(dfo(*run, tmp_path / "second", "--warm-start", tmp_path / "first", "--cpus", 2).stdout)
    assert second["cost"] == pytest.approx(first["cost"], rel=1e-3) and second["nfev"] < first["nfev"]


def test_the_second_version_with_external_tables(control, dfo, write):
    expected = phi_of(dfo("check", control()))
    write(
        "tables/parameters.csv",
        "\ufeffName,Transform,Value,Lower_Bound,Upper_Bound,Group,Scale,Offset,ParTied,note\r\n"
        'a,log,2,0.1,50,all,,,,"big, or not"\r\nk,log,5,0.5,20,rate,0.1,-0.05,,\r\n'
        "c,tied,0.5,0.4,0.6,all,1,0,A,\r\nd,fixed,0.25,0,0,all,2,0,,\r\n,,,,,,,,,\r\n",
    )
    write(
        "early.csv", "obsnme;obsval;weight;obgnme\n" + "".join(";".join(map(str, r)) + "\n" for r in OBSERVATIONS[:3])
    )
    write("late.dat", "name value weight group x\n" + "".join(" ".join(map(str, r)) + " -\n" for r in OBSERVATIONS[3:]))
    write("in.csv", "pest_file,model_file\n.\\model.tpl,model.in\n")
    write("prior.csv", "pilbl,equation,weight,obgnme\npi1,1.0 * log(k) + -0.5 * log(c) = 0.6,8,regul_k\n")
    path = control(text=SECOND_VERSION)
    assert phi_of(dfo("check", path)) == expected
    path.write_text(SECOND_VERSION.replace(" sep ;", ""))
    assert phi_of(dfo("check", path)) == expected
    path.write_text(SECOND_VERSION.replace(" sep w", ""))
    assert "late.dat has no column obsnme. If no comma" in dfo("check", path).stderr


@pytest.mark.parametrize(
    "changes",
    [
        [("\n", "\r\n"), ("pcf", "\ufeff\n# a title\nPCF")],
        [
            ("a log factor 2 0.1", "A\tLOG\tfactor\t2.0D0\t1.0-1"),
            ("* parameter data", "* PARAMETER DATA  # all of them"),
        ],
        [("- 0.5 * log(c) =", "- 0.5 *\n& log(c)\n& =")],
        [("* prior information", "* lsqr\n\n* prior information")],
        [("model.ins out/model.out", '"model.ins" "out\\model.out"')],
        [("model.sh\n", "mv model.in kept && echo 'a # b' > /dev/null\ncat < kept > model.in\n./model.sh\n")],
        [("model.sh\n", "model.sh\nfalse\n"), ("-0.05 1", "-0.05 2")],
    ],
)
def test_other_spellings_give_the_same_phi(control, dfo, changes):
    assert phi_of(dfo("check", control(*changes))) == pytest.approx((residuals(np.log([2, 5])) ** 2).sum(), rel=1e-9)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("estimation", "pareto", "PESTMODE is pareto"),
        ("early\nlate", "early noise.cov\nlate", "covariance matrix, noise.cov"),
        ("* prior", "* svd assist\nbase.pst\n* prior", "svd assist"),
        ("* prior", "* file parameters\nx\n* prior", "'* file parameters' is unknown"),
        ("lambdas(1, 10)", "opt_dec_var_groups(all)", "opt_dec_var_groups"),
        ("20.0 early", "20.0 less_than_y", "less_than_y holds inequalities"),
        ("log(k)", "k", "must name log(k)"),
        ("(y8)", "(y88)", "forecast 'y88' is no observation. Did you mean 'y8'?"),
        ("factor 2 0.1", "factor 2,5 0.1", "line 14: PARVAL1 must be a number, not '2,5'"),
        ("factor 2 0.1", "factor 60 0.1", "line 14: a: start, 60, is outside"),
        ("c a\n", "c b\n", "tied to 'b'"),
        ("c a\n", "", "line 16: PARTIED is missing"),
        ("y2 3.71 20.0", "y2 3.71", "line 25: WEIGHT must be a number"),
        ("y2 3.71", "Y1 3.71", "line 25: y1 is already named in case.pst, line 24"),
        ("y2 3.71", "y0 3.71", "line 25: no instruction file reads y0"),
        ("y2 3.71 20.0 early\n", "", "model.ins reads y2, which is not among"),
        ("d fixed", "e log factor 1 1 2 all 1 0 1\nd fixed", "e is in no template"),
        ("d fixed", "dd fixed", "model.tpl, line 2: 'd' is not a parameter"),
        ("1.0 * log(k)", "log(k)", "expected a term"),
        ("tpl model.in", "tpl ../model.in", "within the evaluation's own directory"),
        ("model.tpl", "Model.tpl", "Did you mean 'model.tpl'?"),
        ("1 1 single", "2 1 single", "NTPLFLE and NINSFLE"),
    ],
)
def test_what_would_change_the_problem_is_refused_by_name(control, dfo, tmp_path, old, new, words):
    path = control((old, new))
    for command in "check", "run":
        refused = dfo(command, path, *["--executor", "inline"] * (command == "run"))
        assert refused.exit_code == 2 and words in refused.stderr
    assert not (tmp_path / "dfo-runs").exists()


@pytest.mark.parametrize(
    ("command", "words"), [("true", "wrote no file out/model.out"), ("false\nmodel.sh", "false exited with 1")]
)
def test_an_old_output_or_a_failed_command_is_no_result(control, command, words):
    case = PestCase(control(("model.sh", command)))
    with pytest.raises(EvaluationFailed, match=words):
        case.evaluate(case.x0)


def test_a_run_never_goes_where_it_could_overwrite_results(control, write, tmp_path):
    case, _ = PestCase(control()), write("master/case.rei", "the user's own")
    for folder in tmp_path, tmp_path / "master":
        with pytest.raises(ValueError, match="could overwrite"):
            case.optimize(run_dir=folder, **INLINE)


def test_what_pest_left_in_the_folder_is_not_copied(control, write):
    for name in "case.jcb", "case.3.rei", "pestpp-glm", "agent_0/case.pst", "kriging.jcb":
        write(name, "")
    assert {name.split("/")[0] for name in PestCase(control()).inputs.files} == {
        *(".", "case.pst", "kriging.jcb", "model.ins", "model.sh", "model.tpl", "out")
    }


def test_options_for_ties_and_templates(control, write, tmp_path):
    options = "enforce_tied_bounds(true) fill_tpl_zeros(true) tpl_force_decimal(true) overdue_giveup_minutes(2)"
    path = control(("lambdas(1, 10)", options), ("all 2 0 1", "all -2e-7 0 1"))
    write("model.tpl", "ptf ~\n~a     ~ ~k  ~ ~c  ~ ~d        ~\n")
    case = PestCase(path)
    assert case.space.limits[:, 0] == pytest.approx([1.6, 2.4]) and case.estimation().timeout == 120
    assert case.quantize([2, 5.12345, 0.5, 0.25])[1] == pytest.approx(5.123)  # the model sees .4623
    (kept := tmp_path / "kept").mkdir()
    case.evaluate_in(kept, case.x0)
    assert (kept / "model.in").read_text() == "000002.0 00.45 000.5 -.000000050\n"
    grouped = PestCase(
        control(("lambdas(1, 10)", "tie_by_group(true)"), ("d fixed factor 0.25 0 0 all", "d none factor 1 0 9 rate"))
    )
    assert grouped.quantize([4, 10, 0, 0]).tolist() == [4, 10, 1, 2]


def test_thousands_of_tied_parameters_are_no_part_of_x(control, write):
    names = [f"t{i}" for i in range(3000)]
    rows = "".join(f"{name} tied factor 1 0 0 all 1 0 1\n" for name in names) + "".join(f"{name} a\n" for name in names)
    path = control(("c a\n", f"{rows}c a\n"))
    write("model.tpl", path.with_name("model.tpl").read_text().strip() + "".join(f" ~{name:<9}~" for name in names))
    result = PestCase(path).optimize(run_dir=path.with_name("run"), **INLINE)
    assert result.x == pytest.approx(np.exp(best().x), rel=1e-3)
    name, value, *_ = path.with_name("run").joinpath("case.par").read_text().splitlines()[-1].split()
    assert (name, float(value)) == ("t2999", result.x[0] / 2)


@pytest.mark.parametrize("parcov", [False, True])
def test_the_prior_of_regularised_glm(control, write, parcov):
    covariance = np.array([[1e-4, 5e-5], [5e-5, 4e-4]]) if parcov else np.diag((np.log10([500, 40]) / 80) ** 2)
    write("prior.cov", "2 2 1\n4e-4 5e-5\n5e-5 1e-4\n* row and column names\nk\na\n")
    root = np.linalg.cholesky(np.linalg.inv(covariance))
    expected = best(lambda logs: np.append(residuals(logs), (logs - np.log([2, 5])) / np.log(10) @ root))
    options = f"glm_normal_form(prior) {'parcov(prior.cov)' if parcov else 'par_sigma_range(80)'}"
    result = PestCase(control(("lambdas(1, 10)", options))).optimize(run_dir=False, **INLINE)
    assert result.cost == pytest.approx(expected.cost, rel=1e-3)


def test_equations_that_determine_a_parameter_are_shown_as_its_prior(control, dfo):
    path = control(("1.0 * log(k) - 0.5 * log(c) = 0.6 8", "2 * log(c) = 0.60206 8"))
    assert f"8 ± {np.log(10) / 16:.3g} in ln" in dfo("run", path, "--executor", "inline").stdout


@pytest.mark.parametrize(("limit", "recorded"), [(15, True), (15, False), (1e-10, True)])
def test_regularisation_finds_the_weight_factor_for_phimlim(control, tmp_path, limit, recorded):
    def measurement(factor):
        return (best(factor=factor).fun[:-1] ** 2).sum()

    section = f"* regularization\n{limit} {1.02 * limit} 0.1\n1 1e-10 1e10\n1.3 0.01 1\n++"
    case = PestCase(control(("estimation", "regularisation"), ("++", section)))
    options = INLINE | {"run_dir": recorded and tmp_path / "dfo-runs/case"}
    result = case.optimize(**options)
    assert result.success and ("meets PHIMLIM" in result.message) == (limit > 1)
    assert result.fun @ result.fun == pytest.approx(max(limit, measurement(0)), rel=0.025)
    if limit > 1:
        assert result.weight_factor == pytest.approx(brentq(lambda f: measurement(f) - limit, 0, 1e3), rel=0.1)
    if recorded:
        assert case.optimize(**options).nfev <= result.nfev + 2


def test_iregadj_balances_the_groups(control):
    second = "pi2 2 * log(a) = 0 1 regul_a\npi3 1 * log(a) = 1 2 regul_a\n* regularisation\n9 10\n1 0 9\n1.3 0.01 1\n++"
    case = PestCase(control(("estimation", "regul"), ("++", second)))
    first, *others = case.estimation().regularisation.weights(1)[-3:] * [np.hypot(1, 0.5), 2, 1]
    assert first == pytest.approx(sum(others))


def test_a_worker_needs_neither_pandas_nor_the_folder(control, tmp_path):
    case = PestCase(path := control())
    path.with_name("model.sh").unlink()
    code = (
        "import pickle, sys; case = pickle.load(sys.stdin.buffer);"
        "print(case.evaluate(case.x0)['y8'][0], *{'pandas', 'pyemu', 'dfo_dist.methods.solver'} & set(sys.modules))"
    )
    said = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(case), capture_output=True, check=True)
    assert float(said.stdout) == pytest.approx(simulated(2, 5)[-1])
