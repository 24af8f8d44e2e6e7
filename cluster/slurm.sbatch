#!/bin/bash
# Starts Ray on a Slurm allocation and runs a command on it. At the time limit the job is queued again, and the
# command resumes from its run_dir, which it must name and which must lie on a shared file system.
#
#   sbatch --nodes=4 --cpus-per-task=32 cluster/slurm.sbatch python calibrate.py
#
# Submit it from the Python environment that has dfo_dist, on a file system that every node sees.
#
#SBATCH --job-name=dfo-dist
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append

set -euo pipefail
: "${1:?Give the command to run, as in: sbatch slurm.sbatch python calibrate.py}"
most_restarts=${DFO_DIST_RESTARTS:-20}
join_seconds=${DFO_DIST_JOIN_SECONDS:-600}

driver="" step="" expiring=""
on_time_limit() {
    expiring=1
    [[ -z $driver ]] || kill -TERM "$driver" || true
}
trap on_time_limit USR1

# Other users share the cluster's network. The token is made for this job and travels only in its environment.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:

host=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
RAY_ADDRESS=$(python -c '
import socket, sys
print(*socket.create_server((socket.gethostbyname(sys.argv[1]), 0)).getsockname(), sep=":")' "$host")
export RAY_ADDRESS

# Short, because it holds sockets. Each node makes a folder of this name on its own disk.
temp=$(mktemp -d /tmp/ray-XXXXXX)
end_ray() {  # this job's processes, and no others
    set +e
    [[ -z $step ]] || { kill -USR2 "$step" && timeout 30 tail --pid="$step" -f /dev/null; } 2>/dev/null
    jobs -p | xargs kill 2>/dev/null
    wait
    rm -rf "$temp"
}
trap end_ray EXIT

# Ray's step holds every CPU, so any later srun must share them, or it would wait for ever.
export SLURM_OVERLAP=1

# Each node offers this job's CPUs, GPUs and memory, and not the whole machine's.
node=(python -m dfo_dist.runtime.ray_start.node "$RAY_ADDRESS" "$temp")

"${node[@]}" --head >"$temp/head.log" 2>&1 &
until grep -qs "Ray has started" "$temp/head.log"; do
    kill -0 $! || { cat "$temp/head.log"; exit 1; }
    sleep 1
done

# The step spans the whole job, since Slurm gives a step the job's totals, such as --gpus. Its task on this node ends at
# once. Once the run has begun, the rest go on if a node fails.
if (( SLURM_JOB_NUM_NODES > 1 )); then
    env -u SLURM_OVERLAP srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \
        --whole --cpu-bind=none --mpi=none --export=ALL,SLURM_OVERLAP=1 --no-kill --kill-on-bad-exit=0 --wait=0 \
        bash -c '[[ $SLURMD_NODENAME == "$0" ]] || { mkdir -p -m 700 "$1" && shift && exec "$@"; }' \
        "$SLURMD_NODENAME" "$temp" "${node[@]}" &
    step=$!
    python -c '
import psutil, ray, sys, time
nodes, step, seconds = map(int, sys.argv[1:])
ray.init(logging_level="error")
deadline = time.monotonic() + seconds
while (joined := sum(node["Alive"] for node in ray.nodes())) < nodes:
    if time.monotonic() > deadline or not psutil.pid_exists(step):
        sys.exit(f"Only {joined} of the {nodes} nodes joined Ray, so the job ends.")
    time.sleep(0.5)' "$SLURM_JOB_NUM_NODES" "$step" "$join_seconds"
fi

status=0
if [[ -z $expiring ]]; then
    "$@" &
    driver=$!
    wait "$driver" || status=$?
    [[ -z $expiring ]] || wait "$driver" || status=$?  # the signal ended the first wait
fi
if [[ -n $expiring ]]; then
    (( ${SLURM_RESTART_COUNT:-0} < most_restarts )) || { echo "Queued $most_restarts times already." >&2; exit 1; }
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
