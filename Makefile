PYTHON ?= python3
# The libtorch to build against: 2.16 or 2.11. docs/install.md explains both.
TORCH ?= $(if $(filter gpu-kit,$(MAKECMDGOALS)),2.11,2.16)

ifeq ($(TORCH),2.16)
TARGET = target
VENV = .venv
REQUIREMENTS = requirements.txt
LOCKFILE = Cargo.lock
else ifeq ($(TORCH),2.11)
TARGET = target/torch-2.11
VENV = $(TARGET)/venv
REQUIREMENTS = requirements-torch-2.11.txt
LOCKFILE = $(TARGET)/Cargo.lock
export LIBTORCH = $(abspath $(VENV))/libtorch
export CARGO_RESOLVER_LOCKFILE_PATH = $(abspath $(LOCKFILE))
export CARGO_TARGET_DIR = $(TARGET)
# The crates that do not touch libtorch are compiled once for both.
export CARGO_BUILD_BUILD_DIR = target
else
$(error TORCH is $(TORCH); set it to 2.16 or 2.11)
endif

PIP = $(VENV)/bin/python -m pip install --quiet --no-compile
KIT = dist/gpu-kit
PYTHON_MODULE = python/cluemap/_native.abi3.so
# The crates that do not depend on tch, and so build without libtorch.
QUICK_CRATES = common config coordinator evaluation ingest proto report run-state scoring shards storage testkit

.PHONY: build build-tests demo test test-quick lint lint-text deny libtorch wheel lite-wheel gpu-kit cluster-test slurm-test

build: libtorch $(LOCKFILE)
	cargo build --release --locked
	ln -sfr $(TARGET)/release/libcluemap_native.so $(PYTHON_MODULE)

demo: build
	$(TARGET)/release/cluemap demo

# TESTS goes to the test programs, as in `make test TESTS=chaos`.
test: .venv/dev-packages build-tests
	cargo test --release --locked --workspace --no-fail-fast -- $(TESTS)

# `cargo test` would not build the Python module.
build-tests: libtorch
	cargo build --release --locked --workspace --lib --bins --tests
	ln -sfr target/release/libcluemap_native.so $(PYTHON_MODULE)

test-quick:
	cargo test --release --locked --no-fail-fast $(addprefix --package ,$(QUICK_CRATES)) -- $(TESTS)

lint: lint-text
	cargo clippy --release --locked --workspace --all-targets -- -D warnings

# The checks that compile nothing.
lint-text: .venv/dev-packages
	cargo fmt --all --check
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

deny:
	cargo deny --workspace --locked check licenses bans sources

libtorch: $(VENV)/packages

$(VENV)/packages: $(REQUIREMENTS)
	$(PYTHON) -m venv $(VENV)
	$(PIP) -r $(REQUIREMENTS)
	ln -sfnr "$$($(VENV)/bin/python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/torch" $(VENV)/libtorch
	touch $@

.venv/dev-packages: requirements-dev.txt .venv/packages
	$(PIP) -r requirements-dev.txt
	touch $@

# The same lock file, but for the release of tch that binds libtorch 2.11.
target/torch-2.11/Cargo.lock: Cargo.lock
	install -D -m 644 Cargo.lock $@
	cargo update --quiet tch --precise 0.24.0

.DELETE_ON_ERROR:

wheel: .venv/dev-packages
	PATH="$(abspath .venv/bin):$$PATH" python -m pip wheel --no-build-isolation --no-deps --wheel-dir dist .

# The Python package alone, which needs no libtorch.
lite-wheel:
	$(PYTHON) -m pip wheel --no-deps --wheel-dir dist ./python

# A folder that checks a GPU machine with no network. docs/gpu.md explains it.
gpu-kit: libtorch $(LOCKFILE)
	cargo build --release --locked --bins
	rm -rf $(KIT)
	install -D --strip -t $(KIT) $(TARGET)/release/cluemap $(TARGET)/release/cluemap-engine
	tar -C $(KIT) --remove-files -czf $(KIT)/programs.tar.gz cluemap cluemap-engine
	install -m 644 -t $(KIT) bench/gpu_check.py bench/gpu_correctness.py bench/gpu_session.py
	install -D -m 644 -t $(KIT)/peer bench/peer/reference.py bench/peer/time_step.py
	sed 's/@TORCH@/$(TORCH)/' bench/gpu_kit.sh >$(KIT)/run
	chmod +x $(KIT)/run
	@test "$$(du -sk $(KIT) | cut -f1)" -lt $$((60 * 1024)) || { echo "$(KIT) is over 60 MiB" >&2; exit 1; }

# docs/kubernetes.md explains the variables.
cluster-test:
	$(PYTHON) k8s/tests/cluster.py --kubeconfig '$(KUBECONFIG)' --image '$(IMAGE)' --minio-image '$(MINIO_IMAGE)' --enter '$(ENTER)'

# docs/slurm.md says what it needs.
slurm-test: build
	$(PYTHON) tests/slurm/requeue.py
