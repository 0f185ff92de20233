# `make run` and `make test` set up .venv by themselves. On a login node that has no GPU, name
# the extra for the compute nodes' GPUs: make setup EXTRAS=cuda12 (or cuda13, or rocm)
PYTHON ?= python3
BIN := .venv/bin

# CUDA 13 needs driver 580 and drops GPUs older than Turing.
CUDA_EXTRA = $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F', ' 'NR == 1 && $$1 + 0 > 0 { print ($$1 + 0 >= 580 && $$2 + 0 >= 7.5) ? "cuda13" : "cuda12" }')
# The kernel's numbers for gfx90a and gfx942, which are the MI200 and MI300 series.
ROCM_EXTRA = $(shell grep -qsxE 'gfx_target_version (90010|90402)' \
	/sys/class/kfd/kfd/topology/nodes/*/properties && echo rocm)
EXTRAS ?= $(or $(CUDA_EXTRA),$(ROCM_EXTRA))
comma := ,
INSTALLED := .venv/installed-$(subst $(comma),-,$(EXTRAS))

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/heatsoak

.PHONY: run test test-slow test-slurm test-gpu test-vm lint setup reference nvrtc hiprtc debian13

run: setup
	$(BIN)/snakemake

# These three targets share the tests between them, and CI runs all three.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --durations 10

test: .venv/installed-dev
	$(PYTEST) -m 'not slow and not slurm'

# Installation, the examples, the browser, and the kernels under `make nvrtc hiprtc`.
test-slow: .venv/installed-dev
	$(PYTEST) -m 'slow and not slurm'

# Starts Slurm in namespaces of its own. Needs root, Slurm, munge and iproute2.
test-slurm: .venv/installed-dev
	$(PYTEST) -m slurm

# On a node with GPUs. It leaves all that it prints in gpu-report.txt, to be sent back.
test-gpu: .venv/installed-dev
	{ git describe --always --dirty; $(BIN)/heatsoak doctor; $(BIN)/heatsoak check; \
		$(BIN)/pytest -m gpu -v --tb=short; } 2>&1 | tee gpu-report.txt
	@tail -n 1 gpu-report.txt | grep passed | grep -qvE 'failed|error'

# Two sockets, SMT, three NUMA nodes and cgroup v2, emulated. Needs qemu-system-x86, cpio and kmod.
test-vm: .venv/installed-dev debian13
	tests/support/debian13/make-boot.sh '$(CACHE)/boot'
	HEATSOAK_TEST_VM=1 $(BIN)/pytest tests/e2e/slurm/test_two_sockets.py

# With this, the tests also run on Slurm 24.11 and Open MPI 5. Needs root and mmdebstrap.
debian13:
	tests/support/debian13/make-root.sh '$(CACHE)/debian13'

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

reference: setup
	$(BIN)/python tools/config_reference.py
	$(BIN)/python tools/doc_tables.py

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml | .venv/bin/pip
	$(BIN)/pip install --quiet --editable '.$(if $(EXTRAS),[$(EXTRAS)])'
	touch $@

.venv/installed-dev: pyproject.toml | setup
	$(BIN)/pip install --quiet --editable '.[dev,mpi]'
	touch $@

# With these, the tests compile every CUDA kernel under CUDA 12 and 13. They need no GPU.
nvrtc: .venv/installed-nvrtc

.venv/installed-nvrtc: | .venv/bin/pip
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/nvrtc \
		nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12 'nvidia-cuda-nvrtc==13.*' 'nvidia-cuda-runtime==13.*'
	touch $@

# With these, the tests compile every kernel for AMD's GPUs, and hold heatsoak's calls against
# AMD's library and bindings. They need micromamba, and no GPU.
hiprtc: .venv/installed-hiprtc

.venv/installed-hiprtc: | .venv/bin/pip
	micromamba create --quiet --yes --prefix '$(CURDIR)/.venv/rocm' --override-channels \
		--channel conda-forge 'hip-runtime-amd=6.3'
	$(BIN)/pip install --quiet 'rocm-bindings-hip>=10' rocm-bindings-libraries
	touch $@

.venv/bin/pip:
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('heatsoak needs Python 3.11 or later: make PYTHON=python3.12')"
	$(PYTHON) -m venv .venv
