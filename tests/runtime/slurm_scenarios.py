"""A real Slurm with two nodes on this machine. `test_cluster_files.py` runs this in namespaces of its own."""

import json
import os
import shutil
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

import dfo_dist
from tests.runtime.support import MPI_ISOLATED, ROOT, assert_ended, bowl, build_plume, column, pids_in, wait_until

NODES = "first", "second"
GIGABYTE = 1 << 30


def start_slurm():
    """Each node claims six CPUs and three GPUs, and has a host name of its own. Every file is in the current folder."""
    here = Path.cwd()
    socket.sethostname("localhost")
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)  # or getaddrinfo finds no IPv4
    Path("hosts").write_text(f"127.0.0.1 localhost {' '.join(NODES)}\n")
    subprocess.run(["mount", "--bind", "hosts", "/etc/hosts"], check=True)
    Path("munge.key").write_bytes(os.urandom(128))
    Path("munge.key").chmod(0o600)
    munge = f"--key-file={here}/munge.key --socket={here}/munge --pid-file={here}/munge.pid --seed-file={here}/seed"
    subprocess.Popen(["munged", "--foreground", "--force", *munge.split()])
    settings = f"""
        ClusterName=test SlurmctldHost=localhost(127.0.0.1) SlurmUser=root AuthInfo=socket={here}/munge
        StateSaveLocation={here} SlurmdSpoolDir={here}/%n SlurmctldPidFile={here}/ctl.pid SlurmdPidFile={here}/%n.pid
        ProctrackType=proctrack/linuxproc TaskPlugin=task/affinity MpiDefault=pmix MailProg=/bin/true GresTypes=gpu
        SelectType=select/cons_tres SelectTypeParameters=CR_CPU_Memory SlurmdParameters=config_overrides
        SchedulerParameters=sched_interval=1,batch_sched_delay=0 MessageTimeout=60
    """.split()
    for port, node in enumerate(NODES, 7001):
        Path(node).mkdir()
        settings.append(f"NodeName={node} NodeAddr=127.0.0.1 Port={port} CPUs=6 RealMemory=8000 Gres=gpu:3")
    Path("slurm.conf").write_text("\n".join([*settings, "PartitionName=all Nodes=ALL Default=YES\n"]))
    for device in "gpu0", "gpu1", "gpu2":
        Path(device).symlink_to("/dev/null")
    Path("gres.conf").write_text(f"Name=gpu File={here}/gpu[0-2] Flags=nvidia_gpu_env\n")
    os.environ.update(MPI_ISOLATED, SLURM_CONF=str(here / "slurm.conf"))
    wait_until(Path("munge").exists)
    subprocess.Popen(["slurmctld", "-D"])
    for node in NODES:
        subprocess.Popen(["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec slurmd -D -N "$0"', node])
    wait_until(lambda: subprocess.getoutput("sinfo --noheader --Node --format=%t").split() == ["idle"] * 2)


class Job:
    """The launch script, on a function of this file."""

    def __init__(self, function, options, **variables):
        self._log = Path(f"{function.__name__}.log")
        command = ["sbatch", "--parsable", f"--output={self._log}", *options.split(), ROOT / "cluster/slurm.sbatch"]
        command += ["python", __file__, function.__name__]
        self.id = subprocess.check_output(command, text=True, env=os.environ | variables).strip()

    @property
    def state(self):
        return subprocess.getoutput(f"squeue --states=all --noheader --format=%T --job={self.id}")

    def wait(self, condition=lambda: False):
        try:
            wait_until(lambda: self.state in ("COMPLETED", "FAILED") or condition(), 500)
        finally:
            print(self._log.read_text())
        return self._log.read_text()


def plume(launcher):
    """The example, with each rank noting its evaluation, its node, its rank, its threads and its CPUs."""
    from dfo_dist.cli.problem import Problem

    shutil.copytree("plume", launcher)
    facts = "$PWD $(hostname) $PMIX_RANK $OMP_NUM_THREADS $(env -u OMP_NUM_THREADS nproc)"
    note = f"echo {facts} >> {Path.cwd()}/{launcher}.ranks; exec $0 $@"
    path = Path(launcher, "plume.toml")
    words = [launcher, "sh", "-c", note]
    path.write_text(path.read_text().replace('["mpirun"', json.dumps(words)[:-1]))
    problem = Problem.read(path)
    result = problem.simulation.optimize(**problem.options)
    print(launcher, result, sep="\n")
    assert result.success and not result.nfail and result.x == pytest.approx([800, 0.08], rel=0.01), result.message
    ranks = [line.split() for line in Path(f"{launcher}.ranks").read_text().splitlines()]
    assert max(Counter(rank[0] for rank in ranks).values()) == 2
    unbound = str(len(os.sched_getaffinity(0)))  # and not on the first cores
    assert {tuple(rank[2:]) for rank in ranks} == {("0", "1", unbound), ("1", "1", unbound)}, ranks
    history = result.history.to_pandas()
    done = history[history.outcome == "ok"]
    for node in NODES:  # each node ran its own evaluations' ranks, two evaluations at once
        own = done[done.worker.str.startswith(node)]
        assert sum(rank[1] == node for rank in ranks) >= 2 * len(own) > 0
    at_once = max(((history.started <= moment) & (moment < history.finished)).sum() for moment in history.started)
    print(f"{at_once} evaluations at once, on {dict(Counter(done.worker.str.split(':').str[0]))}")
    assert at_once == 4


def mpi_job():
    import ray

    from dfo_dist.runtime.programs import run_program
    from tests.runtime.support import sampling

    ray.init()
    assert ray.cluster_resources()["GPU"] == 4
    for node in ray.nodes():
        offered = node["Resources"]
        assert offered["CPU"] == 4, offered
        assert offered["memory"] + offered["object_store_memory"] == pytest.approx(3 * GIGABYTE, rel=0.01)
    for launcher in "mpirun", "srun":
        plume(launcher)

    def hang(x, pids):
        ranks = f'[ "$(hostname)" = {socket.gethostname()} ] && echo $$ >> {pids}; exec sleep 600'
        unmarked = "srun -N1 env -i"  # these ranks cannot be found, like those on another machine
        launchers = "mpirun", unmarked, shutil.which("srun", path=os.defpath)
        return run_program(["sh", "-c", " & ".join(f"{launcher} sh -c '{ranks}'" for launcher in launchers)])

    def gpus_seen(x):
        seen = subprocess.check_output(["srun", "printenv", "CUDA_VISIBLE_DEVICES"], text=True).strip()
        assert seen == os.environ["CUDA_VISIBLE_DEVICES"], (seen, os.environ["CUDA_VISIBLE_DEVICES"])
        return 0

    def on_every_node(x):
        return len(set(subprocess.getoutput("srun -N2 -n2 --gres=none --mpi=none hostname").split()) & set(NODES))

    with sampling():
        hung = dfo_dist.minimize(hang, [0], os.path.abspath("pids"), resources={"cpus": 2}, max_evals=4, timeout=10)
        assert column(hung, "outcome") == ["timeout"] * 4 and len(pids_in("pids")) == 4 * 3 * 2, hung.message
        assert_ended(pids_in("pids"))
        wait_until(lambda: len(subprocess.getoutput("squeue --steps --noheader").splitlines()) == 2)  # Ray's own
        for gpus in 0, 1:
            seen = dfo_dist.minimize(gpus_seen, [0], resources={"gpus": gpus}, max_evals=4)
            assert column(seen, "outcome") == ["ok"] * 4, column(seen, "error")
        assert dfo_dist.minimize(on_every_node, [0], resources={"cpus": 0}, max_evals=1, timeout=60).fun == 2


def requeued_job():
    import time

    from tests.runtime.support import sampling

    assert len(os.environ["RAY_AUTH_TOKEN"]) == 64
    home = os.environ["HOME"]

    def objective(x):
        assert os.environ["HOME"] == home
        return time.sleep(0.2) or bowl(x)

    with sampling():
        budget = dfo_dist.load("run").nfev + 9 if "SLURM_RESTART_COUNT" in os.environ else 10**6
        print(dfo_dist.minimize(objective, [0], run_dir="run", max_evals=budget))


def mpi():
    start_slurm()
    build_plume("plume")
    job = Job(mpi_job, "--nodes=2 --cpus-per-task=4 --gpus=4 --mem=3G")
    job.wait()
    assert job.state == "COMPLETED"
    wait_until(lambda: not any("ray" in process.name() for process in psutil.process_iter()))


def failing_and_requeued():
    start_slurm()
    Path("broken").write_text('[ "$SLURMD_NODENAME" = first ] || exit 1\n')
    lame = Job(bowl, "--nodes=2 --cpus-per-task=1 --mem=1G", BASH_ENV=os.path.abspath("broken"))
    job = Job(requeued_job, "--nodes=1 --cpus-per-task=2 --mem=2G")  # it shares a node with the other
    job.wait(lambda: Path("run/history.arrow").exists() and dfo_dist.load("run").nfev > 3)
    subprocess.run(f"scontrol update job={job.id} TimeLimit=2".split(), check=True)  # within the warning's 120 s
    assert "Only 1 of the 2 nodes joined" in lame.wait() and lame.state == "FAILED"
    job.wait(lambda: job.state == "PENDING")
    first = dfo_dist.load("run")
    # Slurm would wait two minutes. It refuses a launch within the second in which it revoked the job's credential.
    subprocess.run(f"scontrol update job={job.id} TimeLimit=60 StartTime=now+3".split(), check=True)
    job.wait()
    second = dfo_dist.load("run")
    assert job.state == "COMPLETED" and first.status is dfo_dist.Status.INTERRUPTED
    assert column(second, "x")[: first.nfev] == column(first, "x") and column(second, "purpose")[first.nfev] == "check"
    assert (second.nfev, second.nfail) == (first.nfev + 9, 0)
    wait_until(lambda: not any("ray" in process.name() for process in psutil.process_iter()))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
