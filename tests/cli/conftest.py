import sys
import textwrap

import pytest
from click.testing import CliRunner

from dfo_dist.cli import main

# A stand-in with ngspice's manners: it reads a deck and prints "name = value". Both targets are met at a=3, b=2000.
MODEL = """
import math, sys
deck = dict(line.split() for line in open(sys.argv[1]))
a, b = float(deck["a"]), float(deck["b"])
print("gain =", a * math.log10(b / 200))
print("loss =", 6 - a + b / 1000)
"""
PROBLEM = """\
[simulation]
command = ['{python}', "-IS", "model.py", "deck"]
templates = {{ "deck.in" = "deck" }}

[parameters]
a = {{ start = 4, lower = 2.5, upper = 10 }}
b = {{ start = 1e3, lower = 100, upper = 1e5, log = true }}

[outputs]
gain = {{ pattern = 'gain\\s*=\\s*(\\S+)', target = 3.0 }}
loss = {{ pattern = 'loss\\s*=\\s*(\\S+)', target = 5.0 }}

[run]
executor = "inline"
"""


@pytest.fixture
def write(tmp_path):
    """Writes a file into the test's folder. One that starts with #! is made executable."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        if path.read_bytes().startswith(b"#!"):
            path.chmod(0o755)
        return path

    return write


@pytest.fixture
def problem(write):
    """Writes a working problem, with each (old, new) replaced in its text, and returns the problem file."""

    def problem(*changes, deck="a {{a}}\nb {{b}}\n", model=MODEL):
        text = PROBLEM.format(python=sys.executable)
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        write("model.py", model)
        write("deck.in", deck)
        return write("problem.toml", text)

    return problem


@pytest.fixture
def dfo():
    """Runs the command in this process."""

    def dfo(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    return dfo
