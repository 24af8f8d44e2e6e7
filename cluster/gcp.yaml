# A cluster on Google Cloud, with spot workers that scale to zero. Set project_id, then from the repository's root:
#
#   ray up cluster/gcp.yaml
#   ray exec cluster/gcp.yaml 'cd project && python calibrate.py'   # with run_dir="/runs/calibration"
#   ray rsync-down cluster/gcp.yaml /runs/ dfo-runs/ && ray down cluster/gcp.yaml
#
# No node has a public address. Run these commands inside the network, which needs Cloud NAT for the downloads.
cluster_name: dfo-dist
auth_mode: token
max_workers: 17
idle_timeout_minutes: 2

docker:
  image: rayproject/ray:2.61.0-py312
  container_name: dfo-dist
  head_run_options: ["--volume /home/ubuntu/runs:/runs"]  # on the head's disk, outside the container

# The checkout, with your objective in it, is copied to every node.
file_mounts:
  ~/project: .
rsync_filter: [.gitignore]
rsync_exclude: ["**/.git"]
initialization_commands:
  - sudo install -d -o 1000 /home/ubuntu/runs
setup_commands: []
head_setup_commands:
  - pip install ~/project google-api-python-client
worker_setup_commands:
  - sh ~/project/cluster/install-worker.sh

head_start_ray_commands:
  - ray stop  # this container's own, when `ray up` is run again
  - >-
    ulimit -n 65536; ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379

provider:
  type: gcp
  project_id: PROJECT
  region: us-west1
  availability_zone: us-west1-a
  use_internal_ips: true
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:  # on demand: it holds the driver and the journal
    resources: {CPU: 0}
    node_config:
      machineType: n2-standard-4
      networkInterfaces: &private
        - subnetwork: regions/us-west1/subnetworks/default
      disks: &disk
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 100
            sourceImage: projects/deeplearning-platform-release/global/images/family/common-cpu  # any with Docker
  cpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 16}
    node_config:
      machineType: n2-standard-16
      networkInterfaces: *private
      disks: *disk
      scheduling: &spot
        provisioningModel: SPOT
        instanceTerminationAction: DELETE
        onHostMaintenance: TERMINATE
        automaticRestart: false
  gpu:  # started only for fits that are slow on the head
    min_workers: 0
    max_workers: 1
    resources: {CPU: 0, GPU: 1}
    worker_setup_commands:
      - pip install ~/project
    docker:
      worker_image: rayproject/ray:2.61.0-py312-gpu
    node_config:
      machineType: n1-standard-4
      networkInterfaces: *private
      scheduling: *spot
      guestAccelerators:
        - {acceleratorType: nvidia-tesla-t4, acceleratorCount: 1}
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 100
            sourceImage: projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2204-nvidia-580
