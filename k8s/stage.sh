#!/usr/bin/env bash
# Lays out the image's /usr/local: both programs, and the libraries that they need from PyTorch's wheel, with no Python.
# From the repository's root: stage.sh gpu|cpu FOLDER_OF_THE_PROGRAMS DESTINATION
set -euo pipefail
device=$1
programs=$2
destination=$3
packages=$(dirname "$(realpath -e .venv/libtorch)")

linked_libraries() {
  LD_LIBRARY_PATH=$packages/torch/lib:$packages/nvidia/cu13/lib:$packages/nvidia/nccl/lib ldd "$programs/cluemap-engine" |
    sed -nE 's|^[^/]*(/.*) \(0x.*|\1|p' | xargs -d '\n' realpath --no-symlinks | grep -F "$packages/"
}

# A GPU loads these on first use: the parts of cuDNN, and the compiler with which it and libtorch make kernels.
late_libraries() {
  find "$packages"/{torch/lib,nvidia} -name 'libcudnn*.so*' -o -name '*nvrtc*.so*' -o -name 'libnvJitLink.so*'
}

licences() {
  find "$packages" -ipath '*.dist-info/*licen[cs]e*' -type f \( -path '*/torch-*' -o -path '*/nvidia_*' \)
}

install -D --strip -t "$destination/bin" "$programs/cluemap" "$programs/cluemap-engine"
install -D -m 644 -t "$destination/lib/cluemap" LICENSE
# The engine looks for libtorch where pip would put it.
{
  linked_libraries
  [ "$device" = cpu ] || late_libraries
  licences
} | sort -u | while read -r file; do
  install -D -p -m 644 "$file" "$destination/lib/python3.11/site-packages/${file#"$packages"/}"
done
