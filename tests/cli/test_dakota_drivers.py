import json
import sys

import pytest

from dfo_dist.runtime.programs import EvaluationFailed
from dfo_dist.simulators import Simulator
from dfo_dist.simulators.dakota import parameters_file, read_results
from dfo_dist.simulators.errors import ReadError

DRIVER = """\
#!/bin/sh
awk '$2 == "x1" { a = $1 } $2 == "x2" { b = $1 }
     END { if (a > 1.05) print "FAIL"; else printf "%.15e least_sq_term_1\\n%.15e\\n", 10 * (b - a * a), 1 - a }' \\
    "$1" > "$2"
"""


def test_a_driver_that_can_fail_is_optimized_unchanged(write, dfo):
    write("driver.sh", DRIVER)
    write("results.out", "0\n0\n")
    path = write(
        "problem.toml",
        """
        [simulation]
        command = ["driver.sh"]
        dakota = true
        [parameters]
        x1 = { start = -1.2 }
        x2 = { start = 1.0 }
        [outputs]
        least_sq_term_1 = { target = 0 }
        least_sq_term_2 = { target = 0 }
        """,
    )
    ran = dfo("run", path, "--json", "--executor", "inline")
    assert ran.exit_code == 0
    assert json.loads(ran.stdout)["x"] == pytest.approx({"x1": 1, "x2": 1}, abs=1e-4)


def test_a_driver_finds_its_helpers_and_file_names(write, tmp_path):
    write("helper", '#!/bin/sh\nawk \'$2 == "x" { print ($4 < 0 ? "fail" : $4) }\' "$DAKOTA_PARAMETERS_FILE"\n')
    write("driver", '#!/bin/sh\n[ $# = 2 ] && helper > "$1"\n')
    command = ["./driver", "{RESULTS}", "{PARAMETERS}"]
    simulator = Simulator(command, dakota="aprepro", parameters={"x": {"start": 1}}, folder=tmp_path)
    assert simulator([0.1 + 0.2]) == 0.1 + 0.2
    with pytest.raises(EvaluationFailed, match="the driver wrote 'fail'"):
        simulator([-1])


def _driven(tmp_path, *command, **keys):
    return Simulator(command, **{"dakota": True} | keys, parameters={"x": {"start": 1.5}}, folder=tmp_path)


def test_file_names_within_words_are_not_appended_too(write, tmp_path):
    write("driver", '#!/bin/sh\n[ "$*" = "--in=params.in --out=results.out" ] && echo 4 > results.out\n')
    assert _driven(tmp_path, "./driver", "--in={PARAMETERS}", "--out={RESULTS}")([1]) == 4


@pytest.mark.parametrize(
    ("script", "keys", "words"),
    [
        ("echo 4 > $2; exit 1", {}, None),
        ("echo 4 > $2; exit 1", {"exit_codes": [0]}, "exited with 1"),
        ("echo 4 > $2; exit 255", {}, "exited with 255"),
        ("echo 4 > $2; kill -9 $$", {}, "signal 9"),
        ("exit 3", {}, "exited with 3"),
    ],
)
def test_the_results_decide_and_not_the_exit_status(write, tmp_path, script, keys, words):
    write("driver", f"#!/bin/sh\n{script}\n")
    simulator = _driven(tmp_path, "./driver", **keys)
    if words is None:
        assert simulator([1]) == 4
    else:
        with pytest.raises(EvaluationFailed, match=words):
            simulator([1])


def test_analysis_components(write, tmp_path):
    write("driver", '#!/bin/sh\nawk \'$2 == "AC_2:./driver" { print $1 }\' "$1" > "$2"\n')
    assert _driven(tmp_path, "./driver", analysis_components=["mesh", "20"])([1]) == 20


def test_a_driver_that_speaks_json(write, tmp_path):
    write(
        "driver.py",
        """
        import json, sys
        asked = json.load(open(sys.argv[1]))
        values = {each["label"]: each["active_set"] * asked["variables"][0]["value"] for each in asked["responses"]}
        json.dump({"functions": values}, open(sys.argv[2], "w"))
        """,
    )
    assert _driven(tmp_path, sys.executable, "-IS", "driver.py", dakota="json")([0.1 + 0.2]) == 0.1 + 0.2


@pytest.mark.parametrize("key", ["links", "files"])
@pytest.mark.parametrize("command", ["outer.sh", "inner.sh", "./inner.sh"])
def test_a_template_folder_is_spread_in_the_work_directory(write, tmp_path, key, command):
    write("outer.sh", '#!/bin/sh\n./inner.sh "$@"\n')
    write("templatedir/inner.sh", '#!/bin/sh\ncmp value templatedir/value && cat value > "$2"\n')
    write("templatedir/value", "7\n")
    assert _driven(tmp_path, command, **{key: ["templatedir/*"]})([1]) == 7


def test_the_parameters_file():
    lines = parameters_file({"x1": 1.5, "n": 3, "x2": -2.0}, ["f"], 7, True).decode().splitlines()
    assert [line.split() for line in lines] == [
        ["3", "variables"],
        ["1.5000000000000000e+00", "x1"],
        ["3", "n"],
        ["-2.0000000000000000e+00", "x2"],
        ["1", "functions"],
        ["1", "ASV_1:f"],
        ["2", "derivative_variables"],
        ["1", "DVV_1:x1"],
        ["3", "DVV_2:x2"],
        ["0", "analysis_components"],
        ["7", "eval_id"],
        ["0", "metadata"],
    ]


@pytest.mark.parametrize(
    "text",
    [
        "1 2",
        "1.0 f1\n0.2D+01 f2\n",
        "2 g\n1 f\n",
        "1 f\n2 g\n[ 3 4 ]\n[[ 5 6\n7 8 ]]\n",
        '{"functions": {"g": 2, "f": 1.0}, "gradients": {"f": [3]}}',
    ],
)
def test_results(text):
    assert read_results(text, ["f", "g"]) == {"f": 1, "g": 2}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Failed to converge",
        "1 f\n",
        "1 2 3",
        "1 nan 2",
        "1 ***** 2",
        "f 1 g 2",
        '{"functions": {"f": 1}}',
        '{"functions": {"f": 1, "g": NaN}}',
        '{"functions": {"f": 1, "g": 2',
        '{"fail": "true", "functions": {"f": 1, "g": 2}}',
    ],
)
def test_results_that_fail(text):
    with pytest.raises(ReadError):
        read_results(text, ["f", "g"])
