# Each target installs what it lacks, and says so.

JAX ?= 0.11.2
VENV := .venv-$(JAX)
PYTHON := $(VENV)/bin/python
CARGO := scripts/with-llvm cargo
BUILD := $(or $(CARGO_TARGET_DIR),target)
# StableHLO's public test files, which are not part of this repository.
CONFORMANCE ?= ../shared/conformance/stablehlo-tests.tar.xz

export PYTHONPATH := $(CURDIR)/python
export XLAC_PLUGIN := $(abspath $(BUILD)/debug/libxlac_pjrt.so)
HIP := .tools/hip
# NVIDIA's compiler wheels and AMD's hiprtc, which check GPU code without a GPU.
PACKAGES = $(abspath $(firstword $(shell ls -d $(VENV)/lib/python*/site-packages 2>/dev/null)))
export XLAC_LIBRARY_PATH = $(PACKAGES):$(abspath $(HIP)/lib)
# Intel's OpenCL runtime for CPUs, which runs the kernels for its GPUs.
OPENCL := .tools/opencl
export OCL_ICD_VENDORS := $(abspath $(OPENCL)/vendors)
DPCPP := .tools/sycl
AARCH64 := .tools/aarch64
export PATH := $(abspath $(VENV)/bin):$(PATH)
WITH_PTXAS = PATH="$$PATH:$(PACKAGES)/nvidia/cu13/bin"

.PHONY: demo test lint test-rust test-python test-back-ends test-opencl test-sycl test-aarch64 build dist test-wheel bench sweep generated stress test-torch test-sharding
.NOTPARALLEL:

demo: build
	$(PYTHON) examples/demo.py $(BUILD)/debug/xlac

test: lint test-rust test-python

lint: $(VENV)/ready
	cargo fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	ruff check
	ruff format --check
	mypy

test-rust: build $(HIP) $(OPENCL)/vendors
	$(WITH_PTXAS) scripts/with-llvm scripts/test-rust $(BUILD)/debug/xlac $(CONFORMANCE)

test-python: build
	scripts/install-mpi
	scripts/with-llvm pytest --numprocesses 2 --dist loadfile

SEEDS ?= 0..20000
generated: $(VENV)/ready
	XLAC_SEEDS=$(SEEDS) $(CARGO) test --locked --release --test end_to_end generated -- --nocapture --skip the_model

stress: build
	XLAC_STRESS=1 scripts/with-llvm pytest -s python/tests/test_stress.py python/tests/test_durability.py

# The workloads for every NVIDIA target. They, StableHLO's test files and random programs as HIP and Ascend C.
test-back-ends: build $(HIP)
	$(WITH_PTXAS) scripts/with-llvm scripts/test-back-ends $(BUILD)/debug/xlac $(CONFORMANCE) nvidia models
	XLAC_SEEDS=0..500 $(CARGO) test --locked --workspace --test end_to_end the_model

test-opencl: build $(OPENCL)/vendors
	scripts/with-llvm scripts/test-back-ends $(BUILD)/debug/xlac $(CONFORMANCE) intel
	XLAC_SEEDS=0..500 $(CARGO) test --locked --workspace --test end_to_end opencl_agrees

test-sycl: build $(OPENCL)/vendors $(DPCPP)
	PATH="$$PATH:$(abspath $(BUILD)/debug):$(abspath $(DPCPP)/bin)" $(PYTHON) tests/sycl/check.py

test-aarch64: build $(AARCH64)
	scripts/test-aarch64 $(BUILD)/debug/xlac $(abspath $(AARCH64) $(BUILD)/aarch64) $(CONFORMANCE)

# PyTorch takes gigabytes, so it has an environment of its own.
test-torch: build
	scripts/make-venv .venv-torch jax==$(JAX) -r python/requirements.txt 'torch>=2.10,<2.13' torchax
	scripts/with-llvm .venv-torch/bin/python -m pytest python/tests/test_torch_export.py

test-sharding: build
	scripts/install-mpi
	XLAC_FULL_MODEL=1 scripts/with-llvm pytest python/tests/test_partitioning.py python/tests/test_processes.py
	scripts/with-llvm python python/tests/harnesses.py --sharded

# One debug build with one set of features serves the demo and all tests.
build: $(VENV)/ready
	$(CARGO) build --locked --workspace --all-targets

dist: $(VENV)/ready
	$(CARGO) build --locked --release
	rm -rf dist $(BUILD)/wheels && mkdir dist
	cp $(addprefix $(BUILD)/release/,xlac xlac-run libxlac_pjrt.so libxlac_pjrt_runtime.so) dist/
	scripts/with-llvm pip wheel --quiet --no-deps --wheel-dir $(BUILD)/wheels . ./runtime/python
	auditwheel repair --wheel-dir dist $(BUILD)/wheels/*.whl
	@ls -lh dist

test-wheel: dist
	scripts/test-wheel $(PYTHON) dist/xlac-*.whl

# On a GPU: make bench BENCH="cuda xlac --big", with jax[cuda13] in the environment.
BENCH ?= cpu xlac
bench: dist
	XLAC_PLUGIN=dist/libxlac_pjrt.so $(PYTHON) bench/compare.py $(BENCH)

# Hundreds of single primitives against XLA. On a GPU: make sweep SWEEP=cuda
SWEEP ?= cpu
sweep: dist
	XLAC_PLUGIN=dist/libxlac_pjrt.so $(PYTHON) bench/sweep.py $(SWEEP)

$(VENV)/ready: python/requirements.txt
	scripts/make-venv $(VENV) jax==$(JAX) -r $<
	touch $@

$(HIP):
	scripts/conda-create $(abspath $@) hip-runtime-amd=6.3.3 || echo "The tests that need hiprtc will be skipped."

$(OPENCL)/vendors: | $(VENV)/ready
	scripts/install-opencl $(abspath $(OPENCL))

$(DPCPP):
	scripts/conda-create $(abspath $@) dpcpp_linux-64

$(AARCH64):
	scripts/conda-create $(abspath $@) rust=1.95 rust-src=1.95 gcc_linux-aarch64 qemu-execve-aarch64
