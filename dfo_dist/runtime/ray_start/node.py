"""Ray on one node of a Slurm job: `python -m dfo_dist.runtime.ray_start.node ADDRESS TEMP [--head]`.

Unlike one from `ray start`, the node offers only the job's share of the machine, takes free ports so that jobs can
share it, contacts nothing, and is patient when the machine is loaded.
"""

import argparse
import atexit
import shutil
import signal
import sys
import time

import ray

from dfo_dist.runtime.ray_start import private
from dfo_dist.runtime.ray_start.allocation import Allocation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="the head's, as IP:PORT")
    parser.add_argument("temp", help="a short path for Ray's sockets and logs, the same on every node")
    parser.add_argument("--head", action="store_true")
    arguments = parser.parse_args()
    if (allocation := Allocation.here()) is None:
        sys.exit("This starts a node of a Slurm job, but SLURM_CPUS_ON_NODE is not set.")
    ip, _, port = arguments.address.rpartition(":")
    if arguments.head:
        place = {"node_ip_address": ip, "gcs_server_port": int(port)}
    else:
        place = {"node_ip_address": ray.util.get_node_ip_address(arguments.address), "gcs_address": arguments.address}
    signal.signal(signal.SIGUSR2, lambda *_: sys.exit())  # srun passes this one on, where SIGTERM makes it kill
    atexit.register(shutil.rmtree, arguments.temp, ignore_errors=True)
    is_alive = private.start_node(arguments.head, temp_dir=arguments.temp, **place, **allocation.ray_options())
    print("Ray has started.", flush=True)
    while is_alive():
        time.sleep(1)
    sys.exit("Ray has ended on this node.")


if __name__ == "__main__":
    main()
