"""What a program is given, and what is read back from it."""

import json
import math
import os
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dfo_dist.problem.formats import Rounding
from dfo_dist.problem.space import Space
from dfo_dist.runtime.programs import EvaluationFailed
from dfo_dist.simulators import Parameter, ProblemError, Simulator, workspace
from dfo_dist.simulators.numbers import number_or_none

VALUE = {"pattern": r"f\s*=\s*(\S+)"}


@pytest.fixture
def script(write, tmp_path):
    """A simulator that runs these lines of shell, with the parameter as $1."""

    def script(lines, output=VALUE, **keys):
        write("sim", f"#!/bin/sh\n{lines}\n")
        parameters = {"x": {"start": 1.0}}
        return Simulator(["./sim", "{{x}}"], parameters=parameters, outputs={"f": output}, folder=tmp_path, **keys)

    return script


@pytest.fixture
def filled(write, tmp_path):
    """What a program finds in its deck, for this template and these values."""

    def filled(template, values, parameters=None, **keys):
        write("deck.in", template)
        simulator = Simulator(
            ["echo", "f = 0"],
            templates={"deck.in": "input/deck"},
            parameters=parameters or {"x": {"start": 1.0}},
            outputs={"f": VALUE},
            folder=tmp_path,
            **keys,
        )
        directory = tmp_path / "dfo-runs" / "scratch"
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        simulator.evaluate_in(directory, values)
        return (directory / "input/deck").read_bytes()

    return filled


@pytest.mark.parametrize(
    ("printed", "value"),
    [("1.5D+03", 1500), ("0.25-104", 2.5e-105), ("-.5d-1", -0.05), ("0.1+101", 1e100), ("+7.", 7), ("2.5,", 2.5)],
)
def test_fortran_numbers(script, printed, value):
    assert script(f"echo 'f = {printed}'")([1]) == value


@pytest.mark.parametrize(("printed", "value"), [("1.5D+03", 1500), ("0.25-104", 2.5e-105), ("1.5E+03", 1500)])
@pytest.mark.parametrize(
    "pattern", [r"f = ([\d.]+)", r"f = ([-+]?\d+\.\d+(?:[eE][-+]?\d+)?)", r"f = ([\d.E]+)", r"g (.)|f = (\d(\.\d+))"]
)
def test_a_narrow_pattern_does_not_drop_the_exponent(script, pattern, printed, value):
    assert script(f"echo 'f = {printed}'", {"pattern": pattern})([1]) == value


def test_fixed_columns_that_touch(script):
    assert script("echo 'f  1.2500-123.450'", {"pattern": r"^f(.{8})"})([1]) == 1.25


@pytest.mark.parametrize("text", ["1_000", "1,5", "1.5k", "10-100", "1.5-3", "0x10", "1e999", "nan", "١", "1.5e", ""])
def test_what_is_not_a_number(text):
    assert number_or_none(text) is None


@settings(derandomize=True, deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_every_float_is_read_back_exactly(value):
    assert number_or_none(repr(value)) == number_or_none(f"{value:.17E}".replace("E", "D")) == value


@pytest.mark.parametrize(
    ("lines", "output", "cause"),
    [
        ("echo 'f = *****'", VALUE, "overflows its field"),
        ("echo 'f = 1'; echo 'f = *****'", VALUE, "line 2"),
        ("echo 'f = NaN'", VALUE, "not a finite number"),
        ("echo 'step 7 f = 1'", {"pattern": r"step (\d+) f = (\S+)"}, "two groups"),
        ("true", VALUE, "matches nothing in stdout, which is empty"),
        ("echo 'f ='; echo '12 iterations'", VALUE, "not a finite number"),
        ("printf 'f = 1.5e-'", VALUE, "not a finite number"),
        ("echo 'f = 1'; echo 'mesh is tangled' >&2; exit 4", VALUE, "(?s)exited with 4.*mesh is tangled"),
        ("echo 'f = 1'; kill -SEGV $$", VALUE, "signal 11"),
        ("printf '{\"f\": 1.5' > out.json", {"file": "out.json"}, "not complete JSON"),
        ("echo '{\"f\": null}' > out.json", {"file": "out.json"}, "not a finite number"),
        ("echo '{\"f\": true}' > out.json", {"file": "out.json"}, "not a finite number"),
        ("echo '{\"ff\": 1}' > out.json", {"file": "out.json"}, "Did you mean 'ff'"),
        ("printf 't,f,g\\n1,2,3\\n2,4' > out.csv", {"file": "out.csv"}, "only 2 of the 3 cells"),
        ("echo 'f = 1'", {**VALUE, "target": [1, 2]}, "1 values for 2 targets"),
    ],
)
def test_bad_output_is_a_failure(script, lines, output, cause):
    with pytest.raises(EvaluationFailed, match=cause):
        script(lines, output)([1])


@pytest.mark.parametrize("keys", [{}, {"files": ["sim", "out"]}, {"files": ["*"]}])
def test_an_old_output_is_never_read(script, write, keys):
    write("out/result.txt", "f = 123\n")
    simulator = script(
        '[ "$1" = 1.0 ] && echo "f = 5" > out/result.txt; true', {**VALUE, "file": "./out/result.txt"}, **keys
    )
    assert simulator([1]) == 5
    with pytest.raises(EvaluationFailed, match="wrote no file"):
        simulator([2])


def test_a_cut_in_the_last_number(script):
    assert script("printf 'f = 1.25'")([1]) == 1.25  # a program that never ends its line
    simulator = script("""[ "$1" = 1.0 ] && echo 'f = 1.25e-3' || printf 'f = 1.25'""")
    assert simulator([1]) == 1.25e-3
    with pytest.raises(EvaluationFailed, match="breaks off"):
        simulator([2])


def test_complete_and_exit_codes(script):
    simulator = script("""echo 'f = 1'; [ "$1" = 1.0 ] && echo DONE; exit 7""", complete="^DONE", exit_codes=[7])
    assert simulator([1]) == 1
    with pytest.raises(EvaluationFailed, match="did not complete"):
        simulator([2])


def test_json_paths_and_lists(script):
    lines = """echo '{"wing": {"forces": [1, 2.5]}, "a.b": 4}' > out.json"""
    assert script(lines, {"file": "out.json", "json": "wing.forces[1]"})([1]) == 2.5
    assert script(lines, {"file": "out.json", "json": "a.b", "maximize": True})([1]) == -4
    fit = script(lines, {"file": "out.json", "json": "wing.forces", "target": [0, 2], "weight": 2})
    assert fit([1]).tolist() == [2, 1]


def test_only_declared_parameters_are_replaced(filled):
    own = b'${x} {x} $x \\1 \\g<0> %s {{1,2},{3,4}} {{"a": 1}} {{}} {{ \xb5\xff\r\n'
    assert filled(own + b"{{x}} {{ x }} {{{x}}} $\\{{x:9.2e}}|", [2.5]) == own + b"2.5 2.5 {2.5} $\\ 2.50e+00|"
    assert filled(b"{{name}} <%x%>", [2.5], markers=["<%", "%>"]) == b"{{name}} 2.5"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.floats(1e-6, 1e6), min_size=3, max_size=3).map(sorted),
    st.lists(st.sampled_from([".3f", "12.5e", ".2g", ".0f", ".1e"]), min_size=1, max_size=2),
)
def test_a_written_value_is_exact_and_within_bounds(values, formats):
    lower, value, upper = values
    try:
        rounding = Rounding(lower, upper, True, formats)
    except ValueError:
        assert not lower <= float(format(float(format(value, formats[0])), formats[-1])) <= upper
        return
    space = Space(np.array([value]), np.array([[lower], [upper]]), ["k"], np.array([True]), formats=[formats])
    for written in map(rounding, values):
        assert lower <= written <= upper
        assert all(float(format(written, spec)) == written for spec in formats)
        assert space.point(space.snap(space.coordinates(np.array([written]))))[0] == written


def test_a_value_too_wide_for_its_columns_is_not_written(filled):
    assert filled("{{x:6.2f}}|{{x:1.3e}}", [123.456]) == b"123.50|1.235e+02"
    with pytest.raises(EvaluationFailed, match=r"deck.in, line 1: x = 1234.00 does not fit in 6 columns"):
        filled("{{x:6.2f}}", [1234])


def test_an_unknown_name_with_the_parameters_punctuation_is_refused(filled):
    with pytest.raises(ProblemError, match=r"line 2: 'soil\.kk' is not a parameter"):
        filled("{{soil.k}}\n{{soil.kk}}", [1], {"soil.k": {"start": 1}})


def test_no_shell_reads_names(tmp_path):
    odd = "a b 'c' \"d\" $(touch marker) `touch marker`; * $HOME"
    folder = tmp_path / odd
    folder.mkdir()
    (folder / f"{odd}.in").write_text(f"{{{{{odd}}}}}")
    (folder / f"{odd}.py").write_text(
        "import json, os, sys\n"
        "assert sys.argv[1] == os.environ['NAME'] and not os.path.exists('marker')\n"
        "json.dump({sys.argv[1]: float(open(sys.argv[1]).read())}, open(sys.argv[1] + '.json', 'w'))\n"
    )
    simulator = Simulator(
        [sys.executable, "-IS", f"{odd}.py", odd],
        templates={f"{odd}.in": odd},
        env={"NAME": odd},
        parameters={odd: Parameter(1.0)},
        outputs={odd: {"file": f"{odd}.json"}},
        folder=folder,
    )
    assert simulator([2.5]) == 2.5
    assert not list(tmp_path.rglob("marker"))


def test_each_evaluation_has_a_fresh_directory(script, write, tmp_path):
    data = write("tables/data.txt", "1\n")
    write(".git/secret", "")
    write("dfo-runs/old/file", "")
    simulator = script(
        '[ -e .git -o -e dfo-runs ] && exit 1; echo 2 >> tables/data.txt; echo "f = $(wc -l < tables/data.txt)"'
    )
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(simulator, [[1]] * 24)) == [2] * 24
    assert data.read_text() == "1\n"


def test_files_and_links_reach_a_node_without_the_folder(script, write, tmp_path):
    write("mesh/nodes.txt", "40\n")
    write("offset.txt", "2\n")
    lines = '[ -L mesh ] && s=-1 || s=1; echo "f = $((s * ($(cat mesh/nodes.txt) + $(cat offset.txt))))"'
    shipped = pickle.dumps(script(lines, links=["mesh"]))
    assert pickle.loads(shipped)([1]) == -42
    shutil.rmtree(tmp_path)
    assert pickle.loads(shipped)([1]) == 42


def test_stdin_and_paths_outside_the_folder(write, tmp_path):
    write("bin/sim", '#!/bin/sh\nread x; echo "f = $x$(cat "$1")$(cat zero.txt)"\n')
    write("common/one.txt", "1")
    write("common/zero.txt", "0")
    write("case/deck.in", "{{x:.0f}}\n")
    simulator = Simulator(
        ["../bin/sim", "../common/one.txt"],
        templates={"deck.in": "deck"},
        files=["../common/zero.txt"],
        stdin="deck",
        parameters={"x": {"start": 1}},
        outputs={"f": VALUE},
        folder=tmp_path / "case",
    )
    assert simulator([7.2]) == 710


def test_limits_and_unsafe_paths_are_refused(script, write, tmp_path):
    write("mesh/nodes.txt", "")
    for output, keys, cause in [
        ({**VALUE, "file": "../out.txt"}, {}, "within the evaluation's own directory"),
        ({**VALUE, "file": str(tmp_path / "out.txt")}, {}, "within the evaluation's own directory"),
        ({**VALUE, "file": "mesh/out.txt"}, {"links": ["mesh"]}, "cannot be a link"),
        (VALUE, {"templates": {"mesh/nodes.txt": "mesh/nodes.txt"}, "links": ["mesh"]}, "cannot be a link"),
        (VALUE, {"files": ["mseh"]}, "Did you mean 'mesh'"),
    ]:
        with pytest.raises(ProblemError, match=cause):
            script("", output, **keys)
    os.truncate(write("huge.bin", b""), workspace.MAX_BYTES + 1)
    with pytest.raises(ProblemError, match="`links`"):
        script("")
    linked = script('echo "f = $(ls -L huge.bin | wc -l)"', links=["huge.bin"])
    assert linked([1]) == 1
    (tmp_path / "huge.bin").unlink()
    with pytest.raises(EvaluationFailed, match="missing on this node"):
        linked([1])


def test_the_history_holds_the_values_really_written(write, tmp_path):
    log = tmp_path / "dfo-runs.log"
    write(
        "sim",
        f'#!/bin/sh\necho "[$1, $2]" >> "{log}"\nawk "BEGIN {{ print \\"f =\\", ($1 - 2)^2 + log($2 / 70)^2 }}"\n',
    )
    simulator = Simulator(
        ["./sim", "{{a:.2f}}", "{{b:.3e}}"],
        parameters={"a": Parameter(0.5, 0, 1.236), "b": Parameter(10, 1, 1000, log=True)},
        outputs={"f": VALUE},
        folder=tmp_path,
    )
    result = simulator.optimize(executor="inline", run_dir=False, max_evals=200)
    written = [json.loads(line) for line in log.read_text().splitlines()]
    assert result.history["x"].to_pylist() == written
    assert result.x[0] == max(a for a, _ in written) == 1.23
    assert result.x.tolist() in written
    assert math.isclose(result.x[1], 70, rel_tol=1e-2)
    assert np.isclose(result.fun, 0.77**2, rtol=1e-3)
