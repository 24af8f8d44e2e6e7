"""Scripts around `mpirun` and `srun`, for what no variable can tell them.

Ranks share the evaluation's threads: otherwise each of four ranks would start four. A number of threads other than the
evaluation's own is the user's choice, and stays. srun is also told its node, and its ranks keep the evaluation's GPUs.
"""

import os
import shlex
import shutil
import tempfile
from pathlib import Path

from dfo_dist.runtime.programs.spawning import Changes

_GPUS = "DFO_DIST_GPUS"  # Slurm sets CUDA_VISIBLE_DEVICES anew for each step, to all of the job's on the node
_RANKS_NAMED = """ranks() {
    until [ $# -lt 2 ] || [[ "$1 $2" =~ ^--?np?\\ [1-9][0-9]*$ ]]; do shift; done
    echo "$2"
}"""


def write(folder: Path, cpus: int, node: str | None) -> Changes:
    """Return the variables that put the scripts to use. `node` is the name of this one, in a Slurm job."""
    if (bash := shutil.which("bash")) is None:  # other shells drop exported functions, such as `module`
        return {}
    for name in "mpirun", "mpiexec":
        if launcher := shutil.which(name):
            threads = _sharing("export", cpus, '$(ranks "$@")')
            _publish(folder / name, f"#!{bash}", _RANKS_NAMED, threads, f'exec {shlex.quote(launcher)} "$@"')
    srun = _for_srun(folder, bash, cpus, node) if node else {}
    return {**srun, "PATH": f"{folder}{os.pathsep}{os.environ.get('PATH', os.defpath)}"}


def _for_srun(folder: Path, bash: str, cpus: int, node: str) -> Changes:
    """A host file names the node for a call by srun's full path, but newer releases then refuse `--nodes`."""
    if srun := shutil.which("srun"):
        command = shlex.join([srun, f"--nodelist={node}", "--whole"])
        _publish(folder / "srun", f"#!{bash}", "unset SLURM_HOSTFILE", f'exec {command} "$@"')
    _publish(folder / "hosts", *[node] * cpus)
    _publish(
        prolog := folder / "prolog",
        "#!/bin/sh",
        _sharing("echo export", cpus, "$SLURM_STEP_NUM_TASKS"),
        f'[ -z "${{{_GPUS}+set}}" ] || echo "export CUDA_VISIBLE_DEVICES=${_GPUS}"',
        shlex.quote(os.environ.get("SLURM_TASK_PROLOG", "true")),  # the user's own
    )
    variables = {"SLURM_HOSTFILE": str(folder / "hosts"), _GPUS: os.environ.get("CUDA_VISIBLE_DEVICES")}
    return variables | ({"SLURM_TASK_PROLOG": str(prolog)} if os.access(prolog, os.X_OK) else {})  # not on `noexec`


def _sharing(export: str, cpus: int, ranks: str) -> str:
    """The shell expands `ranks` to their number. If that is empty, there is one for each CPU."""
    share = f"$((_ranks > 0 && _ranks < {cpus} ? {cpus} / _ranks : 1))"
    return f'_ranks={ranks}; [ "${{OMP_NUM_THREADS:-{cpus}}}" != {cpus} ] || {export} OMP_NUM_THREADS={share}'


def _publish(path: Path, *lines: str) -> None:
    """Once, and in one step, since evaluations on threads share the folder."""
    if path.exists():
        return
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        print(*lines, sep="\n", file=draft)
    os.chmod(draft.name, 0o700)
    os.replace(draft.name, path)
