# A cluster on AWS, with spot workers that scale to zero. Replace AMI by your region's current GPU base image, which
# has Docker and an NVIDIA driver that today's PyTorch can use. This prints its id:
#
#   aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text \
#       --name /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
#
# Then, from the repository's root:
#
#   ray up cluster/aws.yaml
#   ray exec cluster/aws.yaml 'cd project && python calibrate.py'   # with run_dir="/runs/calibration"
#   ray rsync-down cluster/aws.yaml /runs/ dfo-runs/ && ray down cluster/aws.yaml
#
# The launcher's security group admits only SSH from outside. Add no rule for Ray's ports.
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
  - pip install ~/project boto3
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
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # idle nodes are terminated, so their disks cost nothing
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:  # on demand: it holds the driver and the journal
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image AMI
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 128, VolumeType: gp3}
  cpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 16}
    node_config:
      InstanceType: c6i.4xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
  gpu:  # started only for fits that are slow on the head
    min_workers: 0
    max_workers: 1
    resources: {CPU: 0, GPU: 1}
    worker_setup_commands:
      - pip install ~/project
    docker:
      worker_image: rayproject/ray:2.61.0-py312-gpu
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
