"""Real MPI programs without Slurm. Run as a program, in namespaces of its own, this file does the checks."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from click.testing import CliRunner

import dfo_dist
from dfo_dist.cli import main
from tests.runtime.support import (
    MPI_ISOLATED,
    NO_THREAD_VARIABLES,
    assert_ended,
    build_plume,
    column,
    pids_in,
    run_isolated,
    sampling,
)


def test_mpirun_without_ray(tmp_path):
    run_isolated(["python", __file__], tmp_path, **MPI_ISOLATED, **NO_THREAD_VARIABLES)


def ranks_are_counted_and_unbound(x):
    """They share the evaluation's threads, unless the user has chosen a number."""
    shown = "sh -c 'echo $OMP_NUM_THREADS $(env -u OMP_NUM_THREADS nproc)'"
    for launcher, threads in ("mpirun", "111"), ("mpiexec -np 1", "3"), ("OMP_NUM_THREADS=2 mpirun -n 2", "22"):
        seen = subprocess.getoutput(f"{launcher} {shown}").splitlines()
        assert seen == [f"{count} {len(os.sched_getaffinity(0))}" for count in threads], (launcher, seen)
    return 0


def hang(x):
    return os.system("mpirun sh -c 'echo $$ >> pids; exec sleep 600'")


if __name__ == "__main__":
    build_plume("plume")
    checked = CliRunner().invoke(main, ["check", "plume/plume.toml", "--keep", "kept"])
    assert checked.exit_code == 0, checked.output
    subprocess.run(["grep", "on 2 ranks", "kept/dfo-stdout.txt"], check=True)
    with ThreadPoolExecutor(2) as pool, sampling():
        options = {"executor": pool, "resources": {"cpus": 3}, "max_evals": 2}
        result = dfo_dist.minimize(ranks_are_counted_and_unbound, [0], **options)
        assert not result.nfail, result.message
        assert column(dfo_dist.minimize(hang, [0], timeout=4, **options), "outcome") == ["timeout"] * 2
        assert len(pids_in("pids")) == 6
        assert_ended(pids_in("pids"))
