"""Observations as people save them, and their match with a simulator's table."""

import numpy as np
import pytest

from dfo_dist.simulators import Output, ProblemError
from dfo_dist.simulators.errors import ReadError
from dfo_dist.simulators.readers import read_outputs

CLEAN = "time,head,weight\n0.5,1250.25,1\n1,-0.002,2\n2,3,0.5\n"
SIMULATED = "time,head\n0,9\n0.5,1251.25\n1.0,0.998\n2e0,4\n"
SEMICOLONS = "time;head;weight\n0,5;1250,25;1\n1;-0,002;2\n2;3;0,5\n"


@pytest.fixture
def residuals(write, tmp_path):
    def residuals(saved, simulated=SIMULATED, **keys):
        write("observed.csv", saved if isinstance(saved, bytes) else saved.encode())
        readers, goal = read_outputs({"head": Output(file="out.csv", observations="observed.csv", **keys)}, tmp_path)
        return goal.terms(readers["head"].from_text(simulated, [])[0]).round(9).tolist()

    return residuals


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        SEMICOLONS,
        "\ufeff" + SEMICOLONS.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        "".join(f",{line}\n" for line in CLEAN.splitlines()),
        CLEAN.upper(),
        "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
        CLEAN + "Source: the survey, by hand, in May, twice\n",
        "# " + CLEAN + "# checked\n",
        "sep=;\n" + SEMICOLONS,
        "Measured head over time;;\nWell 7, spring;;\n;;\n" + SEMICOLONS,
        "head\n" + CLEAN,
        '"Head of the 5 inch well\n' + CLEAN,
        "Pegelstände in m³\n".encode("cp1252") + SEMICOLONS.encode(),
        SEMICOLONS.replace("1250", "1.250"),
        SEMICOLONS.replace("1250", "1\u00a0250").replace("-", "−"),
        CLEAN.replace("1250.25", '"1,250.25"'),
        'time,head,weight\n"0,5","1250,25",1\n1,"-2,00E-03",2\n2,3,"0,5"\n',
        CLEAN + "3,,1\n4,#N/A,\n5,7,0\n",
        CLEAN.replace("1,-0", "time,head,weight\n1,-0"),
    ],
)
def test_the_same_fit_as_the_clean_file(residuals, saved):
    assert residuals(saved) == [1, 2, 0.5]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (SEMICOLONS.replace(";", ","), "observed.csv, line 2: 5 cells under a header of 3"),
        (SEMICOLONS.replace("-0,002", "-0.002"), "mixes decimal points, '-0.002' on line 3, with decimal commas"),
        ("time;head\n1;1.250\n2;3\n", "line 2: '1.250' may have a decimal mark or grouped thousands"),
        ('time,head\n1,"1,250"\n2,3\n', "line 2: '1,250' may have"),
        (CLEAN.replace("-0.002", "<0.1"), "line 3, column 'head': '<0.1' is not a number"),
        (CLEAN.replace("-0.002", "#DIV/0!"), "line 3, column 'head'"),
        (CLEAN.replace("weight\n", "weight\ns,m,-\n"), "line 2"),
        (CLEAN.replace(",2\n", ",\n"), "line 3, column 'weight'"),
        (CLEAN.replace(",2\n", ",-2\n"), "line 3, column 'weight': a weight must not be negative"),
        (CLEAN.replace("\n1,", "\n,"), "line 3, column 'time': the cell is empty"),
        (CLEAN.replace("head", "heads"), "no column 'head'. Did you mean 'heads'"),
        (CLEAN.replace("weight", "head"), "2 different columns named 'head'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("head,flow,time\n1,2,3\n", "say which of flow, time tell the rows apart"),
        ("time,head\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_or_a_message_that_names_the_cause(residuals, saved, cause):
    with pytest.raises(ProblemError, match=cause):
        residuals(saved)


@pytest.mark.parametrize(
    "saved",
    [
        "time  head     weight\n0.5   1250.25  1\n0.7            9\n1     -0.002   2\n2     3        0.5\n",
        "# time     head  weight\n   0.5  1250.25       1\n   0.7                9\n"
        "     1   -0.002       2\n     2        3     0.5\n",
        "time\thead\tweight\n0.5\t1250.25\t1\n0.7\t\t9\n1\t-0.002\t2\n2\t3\t0.5\n",
        "time head weight note\n0.5 1250.25 1 dry\n1 -0.002 2\n2 3 0.5\n",
    ],
)
def test_a_blank_cell_between_spaces_is_not_measured(residuals, saved):
    assert residuals(saved) == [1, 2, 0.5]


def test_a_blank_cell_that_has_no_clear_column_is_refused(residuals):
    with pytest.raises(ProblemError, match="line 3: only 2 of the 3 cells"):
        residuals("time head weight\n0.5 1250.25 1\n1 2\n")


LOG = """{title}
   Step   Temp   Press
      0   3.0    -3.7
{inside}
     50   1.6     5.6
    100   1.5     5.8
{after}
"""
SUMMARY = """Loop time of 1.5 on 1 procs for 100 steps with 4000 atoms

Performance: 28800.000 tau/day, 66.667 timesteps/s
99.5% CPU use with 1 MPI tasks x 1 OpenMP threads
Section |  min time  |  avg time  |  max time  |%varavg| %total
Pair    | 0.37       | 0.37       | 0.37       |   0.0 | 84.6
Nlocal:    4000 ave 4000 max 4000 min
Histogram: 1 0 0 0 0 0 0 0 0 0
4000 atoms written
Total wall time: 0:00:01"""


@pytest.mark.parametrize("delimiter", [" ", ","])
@pytest.mark.parametrize(
    "parts",
    [
        {"after": SUMMARY},
        {"after": "99.5% CPU use"},
        {"after": "Time: 1.5 2.5"},
        {"after": "\nStep|Pxx|Pyy\n100|7.0|8.0"},
        {"inside": "Step size was reduced"},
        {"inside": "WARNING: Bond atoms missing on proc 0 at step 12 (src/ntopo.cpp:254)"},
        {"inside": "WARNING: low memory"},
        {"inside": 'Warning in the 3" pipe'},
        {"title": "reading the data file\n" * 2000},
    ],
)
def test_a_table_inside_a_log(parts, delimiter, tmp_path):
    table = "".join(delimiter.join(line.split()) + "\n" for line in LOG.splitlines())
    log = table.format(**{"title": "", "inside": "", "after": ""} | parts).replace("|", delimiter)
    outputs = {"all": Output(column="Temp", target=[0, 0, 0]), "last": Output(column="Press")}
    found = [reader.from_text(log, [])[0].tolist() for reader in read_outputs(outputs, tmp_path)[0].values()]
    assert found == [[3, 1.6, 1.5], [5.8]]


@pytest.mark.parametrize(
    "row", ["150 1.4", "150 1.4 ERROR", "150 solver diverged", "WARNING: hot\n150 1.4", "150 1 2 3"]
)
def test_a_damaged_last_row_is_not_taken_for_a_remark(row, tmp_path):
    reader = read_outputs({"Press": Output(column="Press")}, tmp_path)[0]["Press"]
    with pytest.raises(ReadError):
        reader.from_text(LOG.format(title="", inside="", after=row), [])


@pytest.mark.parametrize(("saved", "said"), [("time,head\n1,2\n", "by 20"), (CLEAN, "by 20 and by weight")])
def test_check_names_an_outputs_own_weight(saved, said, write, tmp_path):
    write("observed.csv", saved)
    readers, _ = read_outputs({"head": Output(observations="observed.csv", weight=20)}, tmp_path)
    assert str(readers["head"].observations).endswith(f", weighted {said}")


def test_the_decimal_mark_can_be_stated(residuals):
    assert residuals("time;head\n2;1.250\n", decimal=".") == [2.75]
    assert residuals("time;head\n2;1.250\n", decimal=",") == [-1246]


def test_rows_are_matched_by_key_not_by_position(residuals):
    assert residuals("time,level,sd\n2,0,2\n0,0,3\n2,1,1\n", observed="level", sigma="sd", weight=10) == [20, 30, 30]
    assert residuals("time,head\n0.333333,0\n", "time,head\n0.3333333333,5\n1,6\n") == [5]
    two = "well,time,head\nA,1,10\nA,2,20\nB,1,30\nB,2,40\n"
    assert residuals("time,well,head\n1.5,B,0\n1,A,0\n", two, by=["well", "time"], interpolate=True) == [35, 10]
    assert residuals("head\n1\n2\n", "head\n3\n5\n") == [2, 3]


def test_labels_and_dates(residuals):
    simulated = "well,date,head\nSüd 1,2024-01-02T00:00:00,5\n"
    assert residuals("well,date,head\nSu\u0308d\u00a01,2024-01-02,1\n", simulated, by=["well", "date"]) == [4]
    with pytest.raises(ReadError, match=r"'02/01/2024' \(observed.csv, line 2\). Its first row has date = '2024-01"):
        residuals("date,head\n02/01/2024,1\n", simulated)


def test_a_measured_column_is_neither_key_nor_weight(write, tmp_path):
    write("both.csv", "height,weight,age\n1,20,3\n")
    readers, _ = read_outputs({name: Output(observations="both.csv") for name in ("height", "weight")}, tmp_path)
    assert {str(reader.observations) for reader in readers.values()} == {
        "1 of 1 rows of both.csv, matched by age, unweighted"
    }


def test_simulators_own_layouts(residuals):
    fortran = " RUN 7 OF THE MODEL\n\n  TIME       HEAD\n ------------------\n  0.1D+01  0.25-104\n  0.2D+01  0.5D+01\n"
    assert residuals("time,head\n1,1\n2,1\n", fortran + " NORMAL END AFTER 3 S\n") == [-1, 4]
    assert residuals("time,head\n2,1\n", "1 3\n2 4\n", header=["time", "head"]) == [3]


@pytest.mark.parametrize(
    ("observed", "simulated", "keys", "cause"),
    [
        (CLEAN, "time,head\n0.5,1\n1,1\n", {}, "no row for time = 2.0"),
        (CLEAN, "time,head\n0.5,1\n1,1\n", {"interpolate": True}, "no row for time = 2.0"),
        (CLEAN, "time,head\n0,1\n3,1\n", {}, "set interpolate"),
        ("time,head\n1700000060,1\n", "time,head\n1699999940,1\n1700000000,1\n", {}, "no row"),
        (CLEAN, SIMULATED + "1,7\n", {}, "line 6: time = 1.0 comes twice"),
        (CLEAN, SIMULATED.replace("0.998", "*****"), {}, "out.csv, line 4"),
        ("head\n1\n2\n", "head\n3\n", {}, "has 1 rows, but observed.csv has 2"),
    ],
)
def test_a_table_that_does_not_cover_the_observations_fails(residuals, observed, simulated, keys, cause):
    with pytest.raises(ReadError, match=cause):
        residuals(observed, simulated, **keys)


def test_interpolation_agrees_with_numpy(residuals):
    rng = np.random.default_rng(0)
    times, heads = np.sort(rng.random(50)), rng.normal(size=50)
    wanted = rng.uniform(times[0], times[-1], 30)
    simulated = "time,head\n" + "".join(f"{times[i]},{heads[i]}\n" for i in rng.permutation(50))
    observed = "time,head\n" + "".join(f"{time},0\n" for time in wanted)
    assert np.allclose(residuals(observed, simulated, interpolate=True), np.interp(wanted, times, heads))
