#!/usr/bin/env bash
# Runs the GPU check on the libtorch of this machine's Python. PYTHON names another, and --help lists the options.
set -euo pipefail
kit=$(dirname "$(realpath "$0")")
python=${PYTHON:-python3}
built_for=@TORCH@

version=$("$python" -c 'from importlib.metadata import version; print(version("torch"))' 2>/dev/null || echo none)
if [[ $version != "$built_for".* ]]; then
  echo "this kit needs torch $built_for, and $python has $version; set PYTHON, or make the kit with another TORCH" >&2
  exit 2
fi
torch=$("$python" -c 'from importlib.util import find_spec; print(find_spec("torch").submodule_search_locations[0])')
export LD_LIBRARY_PATH=$torch/lib:$torch/../nvidia/cu13/lib:$torch/../nvidia/nccl/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
programs=$(mktemp -d)
trap 'rm -rf "$programs"' EXIT
tar -C "$programs" -xzf "$kit/programs.tar.gz"
"$python" -B "$kit/gpu_check.py" --cluemap "$programs/cluemap" "$@"
