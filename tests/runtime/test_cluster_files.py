"""The launch files in `cluster/`: each against its schema, and the Slurm script on a real Slurm."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.resources import files

import botocore.session
import botocore.validate
import jsonschema
import kubernetes_validate
import pytest
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config

from tests.runtime.support import NO_THREAD_VARIABLES, ROOT, run_isolated

CLUSTER = ROOT / "cluster"
KUBERAY_FIELDS = {  # those in use, checked against KubeRay's API reference: its CRD is in no Python package
    "job": {"entrypoint", "backoffLimit", "shutdownAfterJobFinishes", "rayClusterSpec"},
    "cluster": {
        *("rayVersion", "authOptions", "enableInTreeAutoscaling", "autoscalerOptions"),
        *("headGroupSpec", "workerGroupSpecs"),
    },
    "group": {"serviceType", "groupName", "replicas", "minReplicas", "maxReplicas", "rayStartParams", "template"},
}


def launcher(name):
    """A file for `ray up`, checked by Ray, with its head's and its workers' instance descriptions."""
    config = yaml.safe_load((CLUSTER / name).read_text())
    validate_config(prepare_config(config))
    kinds = dict(config["available_node_types"])
    head = kinds.pop(config["head_node_type"])
    assert config["auth_mode"] == "token" and "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert [kind["min_workers"] for kind in kinds.values()] == [0, 0]
    for kind in kinds.values():  # only the GPU's node installs PyTorch
        commands = kind.get("worker_setup_commands", config["worker_setup_commands"])
        assert any("install-worker.sh" in command for command in commands) != ("GPU" in kind["resources"])
    return config["provider"], head["node_config"], [kind["node_config"] for kind in kinds.values()]


def test_the_aws_file_is_valid_for_ray_and_for_ec2():
    provider, head, workers = launcher("aws.yaml")
    shape = botocore.session.Session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for node in head, *workers:
        botocore.validate.validate_parameters({**node, "MinCount": 1, "MaxCount": 1}, shape)
        assert node["ImageId"]  # or Ray picks one whose driver is too old for PyTorch
        assert node["InstanceType"] in shape.members["InstanceType"].enum and "SecurityGroupIds" not in node
    assert all(node["InstanceMarketOptions"] == {"MarketType": "spot"} for node in workers)
    assert "InstanceMarketOptions" not in head and "security_group" not in provider


def test_the_gcp_file_is_valid_for_ray_and_for_compute_engine():
    provider, head, workers = launcher("gcp.yaml")
    document = files("googleapiclient").joinpath("discovery_cache/documents/compute.v1.json")
    schemas = json.loads(document.read_bytes())["schemas"]

    def check(value, schema):
        schema = schemas[schema["$ref"]] if "$ref" in schema else schema
        kind = ["string", "integer"] if schema.get("format") == "int64" else schema["type"]
        jsonschema.validate(value, {"type": kind, "enum": schema.get("enum", [value])})
        for name, item in value.items() if isinstance(value, dict) else ():
            check(item, schema["properties"][name])
        for item in value if isinstance(value, list) else ():
            check(item, schema["items"])

    for node in head, *workers:
        check(node, {"$ref": "Instance"})
        assert [list(interface) for interface in node["networkInterfaces"]] == [["subnetwork"]]  # no public address
    assert all(node["scheduling"]["provisioningModel"] == "SPOT" for node in workers) and provider["use_internal_ips"]


def test_the_rayjob_is_valid_for_kubernetes_and_for_rays_autoscaler():
    claim, job = yaml.safe_load_all((CLUSTER / "kuberay.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    head, groups = cluster["headGroupSpec"], cluster["workerGroupSpecs"]
    assert set(job["spec"]) <= KUBERAY_FIELDS["job"] and set(cluster) <= KUBERAY_FIELDS["cluster"]
    kubernetes_validate.validate(claim, "1.33", strict=True)
    for group in head, *groups:
        assert set(group) <= KUBERAY_FIELDS["group"]
        kubernetes_validate.validate({"apiVersion": "v1", "kind": "Pod", **group["template"]}, "1.33", strict=True)
    config = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "a", "namespace": "b"}, "spec": cluster})
    kinds = config["available_node_types"]
    assert kinds["cpu"]["resources"]["CPU"] == 8 and kinds["gpu"]["resources"]["GPU"] == 1
    assert kinds["cpu"]["min_workers"] == kinds["gpu"]["min_workers"] == 0
    assert head["serviceType"] == "ClusterIP" and cluster["authOptions"] == {"mode": "token"}
    assert head["template"]["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]


def test_the_dockerfile_copies_what_exists_and_all_files_name_one_ray():
    dockerfile = (CLUSTER / "Dockerfile").read_text()
    sources = [word for line in re.findall(r"^COPY (?:--\S+ )?(.*) \S+$", dockerfile, re.M) for word in line.split()]
    assert "dfo_dist" in sources and all((ROOT / source).exists() for source in sources)
    texts = [path.read_text() for path in CLUSTER.iterdir() if path.suffix not in (".sbatch", ".sh")]
    assert len({re.search(r"\b2\.\d+\.\d+", text)[0] for text in texts}) == 1


def test_a_worker_needs_no_pytorch():
    source = "import sys, dfo_dist.runtime.executors.ray.remote, dfo_dist.simulators; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", source], cwd=ROOT).returncode == 0


@pytest.mark.skipif(not shutil.which("slurmctld") or os.geteuid() != 0, reason="this needs root, slurm-wlm and munge")
@pytest.mark.parametrize("scenario", ["mpi", "failing_and_requeued"])
def test_the_slurm_script_on_two_nodes(scenario, tmp_path):
    command = ["unshare", "--uts", "python", ROOT / "tests/runtime/slurm_scenarios.py", scenario]
    run_isolated(command, tmp_path, RAY_ADDRESS=None, **NO_THREAD_VARIABLES)
