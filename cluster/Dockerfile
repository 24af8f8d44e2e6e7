# A small image for the CPU workers, and one with PyTorch for the head and the trainer. From the repository's root:
#
#   docker build -f cluster/Dockerfile --target worker -t REGISTRY/dfo-dist-worker .
#   docker build -f cluster/Dockerfile -t REGISTRY/dfo-dist .
#
# Add your simulator and your objective where the examples are copied.
FROM python:3.12-slim AS worker

# KubeRay's probes call wget, and it submits the job through the dashboard of ray[default].
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md /src/
COPY cluster/install-worker.sh /src/cluster/
COPY dfo_dist /src/dfo_dist
RUN pip install --no-cache-dir "ray[default]==2.61.0" && sh /src/cluster/install-worker.sh

ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:
RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
COPY --chown=1000 examples /home/ray/examples

# PyTorch brings its own CUDA libraries. Kubernetes supplies the driver on a GPU node.
FROM worker
USER root
RUN pip install --no-cache-dir /src
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
