# From the repository's root:
#   docker build --file k8s/Dockerfile --tag REGISTRY/cluemap:0.3.0 .
#   docker build --file k8s/Dockerfile --tag REGISTRY/cluemap:0.3.0-cpu --build-arg DEVICE=cpu .

# Name your own copies of these two if Docker Hub is out of reach. Both must be Debian 12.
ARG RUST_IMAGE=docker.io/library/rust:1.100-bookworm
ARG DEBIAN_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
ARG DEVICE=gpu
WORKDIR /source
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends python3-venv
COPY requirements.txt .
RUN python3 -m venv .venv \
    && if [ "$DEVICE" = cpu ]; then \
        .venv/bin/pip install --no-cache-dir --no-deps --index-url https://download.pytorch.org/whl/cpu \
            "$(grep '^torch==' requirements.txt)"; \
    else \
        .venv/bin/pip install --no-cache-dir --no-compile -r requirements.txt; \
    fi \
    && ln -sr .venv/lib/python3.*/site-packages/torch .venv/libtorch
COPY . .
# With the two caches, a later build compiles only what has changed.
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    CLUEMAP_WHEEL=1 cargo build --release --locked --bins --target-dir "target/$DEVICE" \
    && k8s/stage.sh "$DEVICE" "target/$DEVICE/release" /image

FROM ${DEBIAN_IMAGE}
# curl and jq are for the chart's watchdog, and ffmpeg for videos. NCCL loads libibverbs for RDMA.
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        ca-certificates curl ffmpeg ibverbs-providers jq libibverbs1 libstdc++6 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 cluemap \
    && useradd --uid 65532 --gid 65532 --create-home cluemap
# The libraries change with PyTorch's version only, so they get a layer of their own.
COPY --from=build /image/lib /usr/local/lib
COPY --from=build /image/bin /usr/local/bin
# GKE mounts NVIDIA's driver here. Elsewhere, NVIDIA's container runtime installs it.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
WORKDIR /home/cluemap
ENTRYPOINT ["cluemap"]
