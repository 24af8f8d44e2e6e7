"""What the README and the tutorial show is true. It runs in this process, since test_examples.py covers Ray."""

import json
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

import dfo_dist
from dfo_dist.cli import main
from dfo_dist.cli.problem import Problem

ROOT = Path(__file__).parents[1]
README, TUTORIAL, WELL = ROOT / "README.md", ROOT / "docs" / "tutorial.md", ROOT / "examples" / "well"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


@pytest.fixture
def run_python(tmp_path, monkeypatch):
    """Runs a page's Python in a copy of the tutorial's folder, and gives its variables."""
    monkeypatch.chdir(shutil.copytree(WELL, tmp_path / "well", ignore=shutil.ignore_patterns("dfo-runs")))
    monkeypatch.syspath_prepend(Path.cwd())
    for name in "minimize", "least_squares":
        monkeypatch.setattr(dfo_dist, name, partial(getattr(dfo_dist, name), executor="inline", workers=4))

    def run(page):
        exec("\n".join(blocks(page, "python")), variables := {})
        return variables

    return run


def test_the_readmes_calibration_and_design(run_python):
    found = run_python(README)
    assert found["fit"].success and found["fit"].x == pytest.approx([3.02, 0.40], abs=0.006)
    assert found["beam"].success and found["beam"].x == pytest.approx([12, 50], rel=2e-3)


def test_the_tutorial_shows_the_examples_own_files(run_python):
    (template, observations), (problem, on_a_cluster) = blocks(TUTORIAL, "text"), blocks(TUTORIAL, "toml")
    assert (template, problem) == ((WELL / "well.template").read_text(), (WELL / "well.toml").read_text())
    assert (WELL / "measured.csv").read_text().startswith(observations)
    Path("well.toml").write_text(problem.split("[run]")[0] + on_a_cluster)
    assert Problem.read(Path("well.toml")).options["workers"] == 32


def test_the_tutorials_steps(run_python):
    commands = [
        shlex.split(line)[1:] for line in "".join(blocks(TUTORIAL, "sh")).splitlines() if line.startswith("dfo-dist")
    ]
    ran = [CliRunner().invoke(main, words + ["--executor", "inline"] * (words[0] == "run")) for words in commands]
    assert [step.exit_code for step in ran] == [0, 3, 0, 0, 0]
    assert ran[1].stdout.startswith("Stopped at max_evals") and ran[2].stdout.startswith("Converged")
    assert Path("dfo-runs/well/best/drawdown.csv").exists() and Path("dfo-runs/well/report.html").exists()

    result = json.loads(CliRunner().invoke(main, ["status", "--json"]).stdout)
    values, errors = result["x"] | result["outputs"], result["x_errors"] | result["output_errors"]
    shown = re.findall(r"\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \|", TUTORIAL.read_text("utf-8"))
    assert len(shown) == 3
    for name, value, error in shown:
        assert values[name] == pytest.approx(float(value), abs=float(error) / 2)
        assert errors[name] == pytest.approx(float(error), rel=0.15)
    assert run_python(TUTORIAL)["design"].x == pytest.approx([651], abs=2)


@pytest.mark.parametrize(
    "page",
    [README, ROOT / "benchmarks" / "README.md", *sorted(ROOT.glob("docs/*.md"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_every_link_leads_somewhere(page):
    for file, section in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if section:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), flags=re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], file
