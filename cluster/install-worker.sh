#!/bin/sh
# Installs this checkout without PyTorch, whose CUDA build takes gigabytes. Only the trainer's node needs that.
set -eu
project=$(dirname "$0")/..

python -c '
import sys, tomllib
needs = tomllib.load(sys.stdin.buffer)["project"]["dependencies"]
print(*(need for need in needs if not need.startswith("torch")), sep="\n")' <"$project/pyproject.toml" |
    python -m pip install --no-cache-dir --requirement /dev/stdin
python -m pip install --no-cache-dir --no-deps "$project"
