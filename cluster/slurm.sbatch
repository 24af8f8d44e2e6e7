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

driver="" expiring=""
on_time_limit() {
    expiring=1
    [[ -z $driver ]] || kill -TERM "$driver" || true
}
trap on_time_limit USR1

# Other users share the cluster's network. The token is made for this job and travels only in its environment.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:

host=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
read -r ip port client_port < <(python -c '
import socket, sys
ip = socket.gethostbyname(sys.argv[1])
print(ip, *(free.getsockname()[1] for free in [socket.create_server((ip, 0)) for _ in range(2)]))' "$host")
export RAY_ADDRESS=$ip:$port

# Short, because it holds sockets. Each node makes a folder of this name on its own disk.
temp=$(mktemp -d /tmp/ray-XXXXXX)
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$temp"' EXIT  # this job's processes, and no others

# Free ports, so that jobs can share a node. Results are small, and so is the object store.
common=(--block --disable-usage-stats --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0
        --object-store-memory=500000000)

# With gRPC installed the head also starts a Ray Client server, on a fixed port unless told. Without, it takes no port.
client=""
if python -c 'import grpc' 2>/dev/null; then client=--ray-client-server-port=$client_port; fi

# Ray would count the whole machine's CPUs, so each node is told its share.
# The empty file in the head's home stops it from asking cloud metadata servers where it is.
echo '{}' >"$temp/ray_bootstrap_config.yaml"
PYTHONUSERBASE=${PYTHONUSERBASE:-$HOME/.local} HOME=$temp env -u RAY_ADDRESS \
    ray start --head --node-ip-address="$ip" --port="$port" ${client:+"$client"} \
    --num-cpus="$SLURM_CPUS_ON_NODE" --include-dashboard=false --temp-dir="$temp" "${common[@]}" \
    >"$temp/head.log" 2>&1 &
until grep -qs "runtime started" "$temp/head.log"; do
    kill -0 $! || { cat "$temp/head.log"; exit 1; }
    sleep 1
done

# If one of the other nodes fails, the rest go on.
if (( others = SLURM_JOB_NUM_NODES - 1 )); then
    srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        --export=ALL --no-kill --kill-on-bad-exit=0 --wait=0 \
        bash -c 'mkdir -p -m 700 "$0" && exec ray start --address="$RAY_ADDRESS" --num-cpus="$SLURM_CPUS_ON_NODE" "$@"' \
        "$temp" "${common[@]}" &
fi

# A slow node can still join later.
python -c '
import ray, sys, time
ray.init(logging_level="error")
deadline = time.monotonic() + 120
while len(ray.nodes()) < int(sys.argv[1]) and time.monotonic() < deadline:
    time.sleep(0.5)' "$SLURM_JOB_NUM_NODES"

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
