"""What a run's folder, its report and the terminal must not be given."""

import stat

import pytest

from dfo_dist.simulators.privacy import Privacy

LEAKY = """
import os, sys
print(os.environ, sys.argv, file=sys.stderr)
print("\\x1b]0;title\\x07\\x1b[31mred\\x1b[0m\\x9b2J\\x08 alert", file=sys.stderr)
open("run.log", "w").write(f"{os.environ}")
open(".state", "w").write("made here")
a = float(open("deck").read().split()[1])
assert open(".env").read() and a <= 4
print("gain =", a, "\\nloss = 1")
"""
SECRETS = b"from-dot-env", b"from-env-table", b"from-command", b"from-the-shell"


def test_secrets_stay_out_of_the_record_and_escape_codes_out_of_the_terminal(problem, write, dfo, monkeypatch, caplog):
    monkeypatch.setenv("SERVICE_TOKEN", "from-the-shell")
    folder = write(".env", "KEY=from-dot-env\n").parent
    for name, mode in ("mesh.txt", 0o600), ("closed/table.txt", 0o644):
        write(name, "1 2 3\n").chmod(mode)
    (folder / "closed").chmod(0o700)
    keys = '"deck", "--token=from-command"]\nenv = { SITE = "from-env-table" }'
    path = problem(('"deck"]', keys), ("start = 4,", "start = 4.5,"), ("lower = 2.5", "lower = 4.2"), model=LEAKY)
    failed = dfo("run", path, "--run-dir", folder / "dfo-runs/failed")
    assert "red alert" in caplog.text and "\x1b" not in caplog.text + failed.output
    dfo("run", problem(('"deck"]', keys), model=LEAKY), "--max-evals", 6)
    dfo("report", folder / "dfo-runs/failed")
    kept = [path for path in (folder / "dfo-runs").rglob("*") if path.is_file()]
    assert [(path, secret) for path in kept for secret in SECRETS if secret in path.read_bytes()] == []
    best = folder / "dfo-runs/problem/best"
    assert {"deck", "model.py", "run.log", ".state"} <= {path.name for path in best.iterdir()}
    for name in "mesh.txt", "closed/table.txt":
        assert stat.S_IMODE((best / name).stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "command",
    [
        ["sim", "--api-key", "hunter2"],
        ["sim", "-password=hunter2"],
        ["sh", "-c", "sim --token 'hunter2' deck"],
        ["env", "DB_PASSWORD=hunter2", "sim"],
        ["sim", "postgres://me:hunter2@db/runs"],
        ["curl", "-H", "Authorization: Bearer hunter2", "https://host/run?a=1"],
        ["curl", "https://host/run?a=1&access_token=hunter2&b=2"],
    ],
)
def test_a_credential_that_the_program_repeats_is_masked(command):
    assert (
        Privacy(command, {}, {}, ()).mask(b"sim: hunter2 was refused for deck") == b"sim: ******* was refused for deck"
    )


def test_ordinary_values_and_the_finished_deck_are_left_alone():
    privacy = Privacy(["sim", "--mode", "transient"], {"THREADS": "1", "CASE": "reference"}, {}, ["deck"])
    assert privacy.mask(b"transient 1") == b"transient 1"
    assert privacy.screen("deck", b"reference 1") == b"reference 1"
