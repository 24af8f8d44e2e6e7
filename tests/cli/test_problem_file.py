"""Problem files as people write them: the same problem, or the file, the line and the cause."""

import json

import pytest

from dfo_dist.cli.problem import Problem


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lower = 100", "lowr = 100", "line 7: parameters.b.lowr: unknown key. Did you mean 'lower'?"),
        ("start = 1e3", "initial = 1e3", "line 7: parameters.b.initial: unknown key. Did you mean 'start'?"),
        ("target = 5.0", "Target = 5.0", "line 11: outputs.loss.Target: unknown key. Did you mean 'target'?"),
        ("templates", "template", "line 3: simulation.template: unknown key. Did you mean 'templates'?"),
        ("[outputs]", "[output]", "line 9: output: unknown key. Did you mean 'outputs'?"),
        ("[run]", "[run]\nworkres = 8", "line 14: run.workres: unknown key. Did you mean 'workers'?"),
        ("templates", "timeout = 3\ntemplates", "line 3: simulation.timeout: unknown key here. It belongs under [run]"),
        ("[run]", "[run]\nworkers = 0", "line 14: run.workers: workers must be at least 1"),
        ("[run]", "[run]\nmethod = 'bfgs'", "line 14: run.method: method must be one of"),
        ("[run]", "[run]\ntimeout = -1", "line 14: run.timeout"),
        ("[run]", "[run]\nsettings = { nonsense = 1 }", "line 14: run.settings.nonsense: unknown key"),
        ("start = 4, ", "", "line 6: parameters.a: start is missing"),
        ("start = 4", "start = 40", "line 6: parameters.a: start, 40, is outside the bounds [2.5, 10]"),
        ("start = 4", "start = nan", "line 6: parameters.a: start must be finite"),
        ("start = 4", "start = '4k'", 'line 6: parameters.a.start: expected a number, not "4k"'),
        ("start = 4", "start = true", "line 6: parameters.a.start: expected a number, not true"),
        ("lower = 100", "lower = -1", "line 7: parameters.b: with log = true, start must be positive"),
        ("2.5", "2,5", "line 6: not valid TOML"),
        ("log = true", "log = True", "Write true or false"),
        (r"'gain\s*=\s*(\S+)'", r'"gain\s*=\s*(\S+)"', "in single quotes"),
        ('"inline"', "“inline”", "typographic quotes"),
        (r"gain\s*=\s*(\S+)", "gain(", "line 10: outputs.gain.pattern: this is not a regular expression"),
        (r"pattern = 'gain\s*=\s*(\S+)', ", "", "line 10: outputs.gain: say where to find it"),
        ("target = 5.0", "maximize = true", "line 11: outputs.loss: other outputs have targets"),
        (", target = ", "} # ", "line 9: outputs: give targets, or set minimize = true or maximize = true"),
        ('"deck.in" =', '"dek.in" =', "dek.in does not exist. Did you mean 'deck.in'?"),
        ('"deck.in" =', "deck.in =", "put both file names in quotes"),
        ('= "deck" }', '= "../deck" }', "within the evaluation's own directory"),
        ("command = ", "command = \"sim -i 'my deck'\" # ", 'as a list: ["sim", "-i", "my deck"]'),
        ("command = ", "# ", "line 1: simulation: give either a command or a function"),
        ("command = [", "command = ['./model.py'] # ", "./model.py is not executable"),
    ],
)
def test_a_fault_is_refused_with_its_place(problem, dfo, old, new, message):
    path = problem((old, new))
    for command in ("check", "run"):
        refused = dfo(command, path)
        assert (refused.exit_code, refused.stdout) == (2, "")
        assert refused.stderr.startswith(f"Error: {path}, line ")
        assert message in refused.stderr
    assert not (path.parent / "dfo-runs").exists()


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize(
    ("deck", "message"),
    [
        ("a {{a}}\nb 1\n", "problem.toml, line 7: parameters.b: {{b}} appears nowhere in deck.in"),
        ("a {{a}}\r\nb {{b}}\r\n\r\nc {{bb:8.3f}}\r\n", "deck.in, line 4: 'bb' is not a parameter. Did you mean 'b'?"),
        ("a {{a}}\nb {{b:12.5q}}\n", "deck.in, line 2: '12.5q' is not a number format"),
        ("a {{a}}\nb {{b:5.2f}}\n", "deck.in, line 2: b = 1000.00 does not fit in 5 columns"),
        ("a {{a}}\nb {{b}}\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_faulty_template_is_refused(problem, dfo, command, deck, message):
    refused = dfo(command, problem(deck=deck))
    assert refused.exit_code == 2
    assert message in refused.stderr


def test_a_windows_editor_changes_nothing(problem):
    path = problem()
    clean = Problem.read(path).simulation([3, 500])
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert Problem.read(path).simulation([3, 500]).tolist() == clean.tolist()
    path.write_bytes(path.read_bytes() + "# 5 µF\n".encode("cp1252"))
    with pytest.raises(ValueError, match="line 15: this is not UTF-8"):
        Problem.read(path)


def test_lines_are_found_in_any_layout(write):
    path = write(
        "problem.toml",
        """\
        # start with lower values
        [simulation]
        command = [
            "echo",  # lower
            "{{a}} {{b}}",
        ]
        [parameters.a]
        start = 1
        lower = 0
        [parameters.b]
        start = 1
        lower = "none"
        """,
    )
    with pytest.raises(ValueError, match=r"line 12: parameters.b.lower: expected a number"):
        Problem.read(path)


@pytest.mark.parametrize(
    ("module", "source", "tables"),
    [
        ("by_keyword", "def f(b, a): return (a - 2) ** 2 + (b - 3) ** 2", ""),
        ("by_array", "def f(x): return x - [2, 3]", "least_squares = true"),
        ("by_order", "def f(x): return x[0], x[1]", "[outputs]\np = { target = 2 }\nq = { target = 3 }"),
        (
            "by_name",
            "def f(a, b): return {'other': a, 'gain': 5 - (a - 2) ** 2 - (b - 3) ** 2}",
            "[outputs]\nother = {}\ngain = { maximize = true }",
        ),
        (
            "by_table",
            "def f(a, b): return {'t': [0, 1, 2], 'y': [a, a + b, a + 2 * b]}",
            "[outputs]\ny = { observations = 'y.csv' }",
        ),
    ],
)
def test_a_python_function(write, dfo, monkeypatch, module, source, tables):
    monkeypatch.syspath_prepend("")  # so that the search path is put back
    write(f"{module}.py", f"print('loading')\n{source}\n")
    write("y.csv", "t,y\n2,8\n0,2\n")
    parameters = "[parameters]\na = { start = 1 }\nb = { start = 1, lower = 0, log = true }"
    path = write("problem.toml", f"{parameters}\n[simulation]\nfunction = '{module}.py:f'\n{tables}\n")
    ran = dfo("run", path, "--executor", "inline", "--json")
    assert ran.exit_code == 0
    assert json.loads(ran.stdout)["x"] == pytest.approx({"a": 2, "b": 3}, rel=1e-3)
    assert dfo("check", path).exit_code == 0


@pytest.mark.parametrize(
    ("name", "source", "reference", "message"),
    [
        ("misnamed", "def simulate(a): pass", "misnamed:simulat", "Did you mean 'simulate'?"),
        ("broken", "import no_such_package", "broken.py:f", "No module named 'no_such_package'"),
        ("mismatched", "def f(p, q): pass", "mismatched.py:f", "must take a, or one array"),
        ("json", "def f(a): pass", "json.py:f", "already has a module named json"),
    ],
)
def test_a_faulty_function_is_refused(write, dfo, monkeypatch, name, source, reference, message):
    monkeypatch.syspath_prepend("")
    write(f"{name}.py", source)
    refused = dfo("check", write("p.toml", f"[simulation]\nfunction = '{reference}'\n[parameters]\na.start = 1\n"))
    assert refused.exit_code == 2
    assert "p.toml, line 2: simulation.function: " in refused.stderr
    assert message in refused.stderr
