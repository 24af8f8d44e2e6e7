"""The variables that keep `mpirun` and `srun` inside an evaluation to its node and its number of CPUs.

Each launcher believes that it has the machine to itself, and binds its ranks to the first cores. So binding is turned
off, and the kernel spreads all evaluations' ranks over the CPUs that the node has been given.
"""

import os
import re
from pathlib import Path

from dfo_dist.runtime.programs import launch_scripts
from dfo_dist.runtime.programs.spawning import Changes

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
    if node is None and cpus == 1:
        return variables
    scripts = launch_scripts.write(Path(scratch, f"launchers-{cpus}"), cpus, node)
    return {**variables, **(_as_allocation(node, cpus) if node else {}), **scripts}


def _as_allocation(node: str, cpus: int) -> Changes:
    """The job, as if it had this node alone and a task for each CPU. Ray holds the CPUs, so steps must overlap."""
    counts = "NTASKS", "NPROCS", "TASKS_PER_NODE", "CPUS_ON_NODE", "JOB_CPUS_PER_NODE"
    gpus = os.environ.get("SLURM_GPUS_ON_NODE") if os.environ.get("CUDA_VISIBLE_DEVICES") != "" else None
    return {
        **dict.fromkeys(filter(_OF_THE_JOB.match, os.environ)),
        **{f"SLURM_{name}": str(cpus) for name in counts},
        **{f"SLURM_{name}": node for name in ("NODELIST", "JOB_NODELIST")},
        **{f"SLURM_{name}": "1" for name in ("NNODES", "JOB_NUM_NODES", "OVERLAP")},
        **({"SLURM_GPUS": gpus} if gpus else {"SLURM_STEP_GRES": "none"}),  # or a step asks for those of all nodes
        "SLURM_NODEID": "0",
        "SLURM_CPU_BIND": "none",
        "SLURM_EXPORT_ENV": "ALL",  # the ranks are found by their mark
        "SLURM_KILL_BAD_EXIT": "1",  # or the others would wait for a failed rank for ever
        **_ON_THIS_NODE,
    }
