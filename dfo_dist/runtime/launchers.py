"""The variables that keep `mpirun` and `srun` inside an evaluation to its node and its number of CPUs.

Each launcher believes that it has the machine to itself, and binds its ranks to the first cores. So binding is turned
off, and the kernel spreads all evaluations' ranks over the CPUs that the node has been given.
"""

import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from dfo_dist.runtime.spawning import Changes

_UNBOUND = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",  # Open MPI 4
    "PRTE_MCA_hwloc_default_binding_policy": "none",  # Open MPI 5
    "I_MPI_PIN": "off",  # Intel MPI; MPICH binds nothing by default
    "MV2_ENABLE_AFFINITY": "0",  # MVAPICH
}
_ON_THIS_NODE = {  # and not on all nodes of the job
    "OMPI_MCA_ras": "^slurm",
    "OMPI_MCA_plm": "^slurm",
    "PRTE_MCA_ras": "^slurm",
    "PRTE_MCA_plm": "^slurm",
    "HYDRA_RMK": "user",
    "HYDRA_BOOTSTRAP": "fork",
    "I_MPI_HYDRA_RMK": "user",
    "I_MPI_HYDRA_BOOTSTRAP": "fork",
}
# What describes the whole job, or the step that Ray runs in. srun reads most of these as options.
_OF_THE_JOB = re.compile(
    r"SLURM_(STEP|NTASKS_|CPUS_PER_|CPU_BIND|MEM_|GPU|GRES|TRES_|SRUN_|LAUNCH_|DIST|PROCID|LOCALID|GTIDS|TASK_PID"
    r"|EXACT|EXCLUSIVE|HINT|THREADS_PER_CORE|NO_KILL|KILL_BAD_EXIT|WAIT$|LABELIO|PMI)|SRUN_CPUS_PER_TASK"
    r"|PMI_(FD|JOBID|RANK|SIZE)|PMIX_(?!MCA_|INSTALL_)"
)


def launch_variables(cpus: int, scratch: str) -> Changes:
    """For an evaluation with `cpus` CPUs, where zero is no limit. Files go into the folder `scratch`."""
    if not cpus:
        return _UNBOUND
    variables = _UNBOUND | {
        "OMPI_MCA_orte_set_default_slots": str(cpus),
        "PRTE_MCA_prte_set_default_slots": str(cpus),
        "OMPI_MCA_rmaps_base_oversubscribe": "1",  # a command that names more ranks still gets them
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "OMPI_MCA_orte_tmpdir_base": scratch,  # a killed mpirun leaves its files
        "PRTE_MCA_prte_tmpdir_base": scratch,
    }
    node = os.environ.get("SLURMD_NODENAME") if "SLURM_JOB_ID" in os.environ else None
    return variables if node is None else {**variables, **_as_allocation(node, cpus, scratch)}


def _as_allocation(node: str, cpus: int, scratch: str) -> Changes:
    """The job, as if it had this node alone and a task for each CPU. Ray holds the CPUs, so steps must overlap."""
    counts = "NTASKS", "NPROCS", "TASKS_PER_NODE", "CPUS_ON_NODE", "JOB_CPUS_PER_NODE"
    return {
        **dict.fromkeys(filter(_OF_THE_JOB.match, os.environ)),
        **{f"SLURM_{name}": str(cpus) for name in counts},
        **{f"SLURM_{name}": node for name in ("NODELIST", "JOB_NODELIST")},
        **{f"SLURM_{name}": "1" for name in ("NNODES", "JOB_NUM_NODES", "OVERLAP")},
        "SLURM_NODEID": "0",
        "SLURM_CPU_BIND": "none",
        "SLURM_EXPORT_ENV": "ALL",  # the ranks are found by their mark
        "SLURM_KILL_BAD_EXIT": "1",  # or the others would wait for a failed rank for ever
        **_ON_THIS_NODE,
        **_own_gpus(),
        **_srun_on(node, cpus, scratch),
    }


def _own_gpus() -> Changes:
    """A step would ask for all of the job's GPUs, and Slurm sets anew which of them its ranks see."""
    on_node, visible = int(os.environ.get("SLURM_GPUS_ON_NODE") or 0), os.environ.get("CUDA_VISIBLE_DEVICES")
    if not on_node or visible == "":
        return {"SLURM_STEP_GRES": "none"}
    mask = sum(1 << int(index) for index in (visible or "").split(",") if index.isdigit())
    return {"SLURM_GPUS": str(on_node), "SLURM_GPU_BIND": f"mask_gpu:{mask:#x}" if mask else None}


def _srun_on(node: str, cpus: int, scratch: str) -> Changes:
    """srun takes its node from an option, which a script that stands first on PATH supplies.

    A host file does it for a call by srun's full path, but newer releases then refuse `--nodes`.
    """
    folder, path = Path(scratch, f"slurm-{cpus}"), os.environ.get("PATH", os.defpath)
    if (srun := shutil.which("srun")) is None:
        return {}
    if not (folder / "srun").exists():
        command = shlex.join([srun, f"--nodelist={node}", "--whole"])
        folder.mkdir(0o700, parents=True, exist_ok=True)
        _publish(folder / "hosts", f"{node}\n" * cpus)
        _publish(folder / "srun", f'#!/bin/sh\nunset SLURM_HOSTFILE\nexec {command} "$@"\n')
    return {"PATH": f"{folder}{os.pathsep}{path}", "SLURM_HOSTFILE": str(folder / "hosts")}


def _publish(path: Path, text: str) -> None:
    """In one step, since evaluations on threads share the folder."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(text)
    os.chmod(draft.name, 0o700)
    os.replace(draft.name, path)
