# PYTHON creates the environment in VENV. ARGS goes to pytest or to `asv run`.
# With LONG=1, `bench` prints every case before its last screen.
# With OFFLINE=1, `bench` and `test-device` install nothing and run in PYTHON's own environment.
PYTHON ?= python3
VENV ?= .venv
ARGS ?=
LONG ?=
OFFLINE ?=
# The versions that were tested together. With LOCK= empty, pip takes the newest.
LOCK ?= $(if $(filter newest,$(SPBENCH_LANE)),,constraints.txt)

BIN := $(VENV)/bin
INSTALL := "$(BIN)/python" -m pip install --quiet $(if $(LOCK),--constraint "$(LOCK)")
showing = "$(BIN)/python" tools/show_progress.py "$(1)"
NATIVE := spbench/kernels/native
SOURCES := $(sort $(wildcard $(NATIVE)/*.cc $(NATIVE)/*.h $(NATIVE)/cuda/* $(NATIVE)/solvers/*))
JAX_RELEASE := $$("$(BIN)/python" -c 'from importlib.metadata import version; print(version("jax"))')
comma := ,

# The hardware is looked for before anything is installed.
PLATFORM := $(firstword $(subst $(comma), ,$(JAX_PLATFORMS)))
ifneq ($(filter test-device,$(MAKECMDGOALS))$(filter-out cpu,$(PLATFORM)),)
ifneq ($(filter-out lint docs lock clean,$(or $(MAKECMDGOALS),install)),)
EXTRA := $(shell "$(PYTHON)" tools/find_accelerator.py "$(filter-out cpu,$(PLATFORM))")
ifneq ($(words $(EXTRA)),1)
$(error $(or $(EXTRA),$(PYTHON) could not look for an accelerator))
endif
# Callbacks need the CPU's back end too.
export JAX_PLATFORMS := $(if $(filter tpu,$(EXTRA)),tpu,cuda),cpu
export SPBENCH_CUDA ?= $(if $(filter tpu,$(EXTRA)),OFF,ON)
endif
endif
export PATH := $(PATH):$(abspath $(VENV))/cuda/nvidia/cu13/bin

.PHONY: install test test-quick fuzz rehearse first-run test-device test-cuda-on-host compile-for-gpu
.PHONY: other-compilers cuda-library sanitize bench lint docs lock clean offline-build

install: $(VENV)/.spbench-built$(EXTRA)

test: install
	"$(BIN)/python" -m pytest -n 2 --dist worksteal $(ARGS)

test-quick: install
	"$(BIN)/python" -m pytest -n 2 --dist worksteal --one-case -m "not slow" $(ARGS)

rehearse: install
	"$(BIN)/python" -m pytest --durations 0 tests/rehearsal.py $(ARGS)

# Generated programs against the dense ones. A failure is shrunk, and says how to repeat it.
PROGRAMS ?= 5000
SEED ?= $(shell date +%s)
fuzz: install
	SPBENCH_PROGRAMS=$(PROGRAMS) SPBENCH_FIRST_SEED=$(SEED) "$(BIN)/python" -m pytest -n 2 -rP \
	--dist worksteal \
	tests/transforms/test_generated.py $(ARGS)

# The first ten minutes on an accelerator. It installs nothing, and runs in PYTHON's environment.
first-run:
	@"$(PYTHON)" tools/first_run.py $(ARGS)

cuda-library: install $(VENV)/.spbench-nvcc $(VENV)/.spbench-cmake
	"$(BIN)/cmake" -S . -B build/cuda -DSPBENCH_CUDA=ON -DPython_EXECUTABLE="$(abspath $(BIN))/python"
	"$(BIN)/cmake" --build build/cuda --target spbench_cuda

# Compiles our programs for an H100 with JAX's own plug-in, which needs no GPU.
compile-for-gpu: cuda-library $(VENV)/.spbench-plugin
	JAX_PLATFORMS=cpu PYTHONPATH="$(VENV)/cuda-plugin" "$(BIN)/python" tools/compile_for_gpu.py $(ARGS)

# Runs the CUDA sources on the host under the sanitizers. Needs GCC.
test-cuda-on-host: cuda-library
	$(MAKE) -j2 -f tests/cuda_on_host/Makefile PYTHON="$(BIN)/python"

# Builds the CPU's kernels with Clang, and with GCC for aarch64, whose portable code must use NEON.
configure = "$(BIN)/cmake" -S . -B build/$(1) -DCMAKE_BUILD_TYPE=Release -DSPBENCH_CUDA=OFF \
	-DCMAKE_CXX_FLAGS=-Werror -DPython_EXECUTABLE="$(abspath $(BIN))/python"
other-compilers: install $(VENV)/.spbench-cmake
	$(call configure,clang) -DCMAKE_CXX_COMPILER=clang++
	"$(BIN)/cmake" --build build/clang --parallel 2
	$(call configure,aarch64) -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
	-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
	"$(BIN)/cmake" --build build/aarch64 --parallel 2
	aarch64-linux-gnu-objdump --disassemble build/aarch64/libspbench_cpu.so | grep -c 'fmla.*\.4s'

# Python is not built with the sanitizers, so their runtime must be loaded before it. Needs GCC.
sanitize: install
	SPBENCH_CUDA=OFF "$(BIN)/python" -m pip install --no-deps --upgrade --target build/sanitize \
	--config-settings cmake.define.SPBENCH_SANITIZE=ON .
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 SPBENCH_LIBRARIES="$(CURDIR)/build/sanitize/$(NATIVE)" \
	"$(BIN)/python" -m pytest -n 2 --capture=sys tests/kernels tests/jacobians/test_plans.py $(ARGS)

# Each `bench` gives the summary after a failed run too, for its reasons, and the run's status.
LOG := results/bench.log
answer = "$(1)" -m spbench summary $(if $(LONG),,--brief) || status=$$?; \
	echo "Every case: spbench summary. Report: $$("$(1)" -m spbench report --out results/report)"
# Compiling is most of the tests' time, and a GPU admits several processes.
side_by_side = $(if $(filter cuda%,$(EXTRA)),$$("$(1)" -c 'import xdist' 2>/dev/null && echo --numprocesses auto --maxprocesses 8))
test-device: export XLA_PYTHON_CLIENT_PREALLOCATE := false
ifeq ($(OFFLINE),)
bench: install $(VENV)/.spbench-rivals
	@mkdir -p results; echo "Measuring the last commit. asv writes to $(LOG)."
	@SPBENCH_PROGRESS=1 SPBENCH_JUST_BUILT=1 "$(BIN)/asv" run $(ARGS) >$(LOG); status=$$?; \
	if [ $$status = 1 ]; then tail -n 20 $(LOG); else $(call answer,$(BIN)/python); fi; exit $$status

test-device: install
	SPBENCH_TEST_DEVICE=1 "$(BIN)/python" -m pytest tests/kernels $(call side_by_side,$(BIN)/python) $(ARGS)
else
bench test-device: export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))
bench test-device: export SPBENCH_LIBRARIES := $(CURDIR)/build/offline
bench: export SPBENCH_PROFILE ?= smoke

bench: offline-build
	@mkdir -p results; "$(PYTHON)" -m spbench run $(ARGS) >$(LOG); status=$$?; \
	if [ $$status != 2 ]; then $(call answer,$(PYTHON)); fi; exit $$status

test-device: offline-build
	SPBENCH_TEST_DEVICE=1 "$(PYTHON)" -m pytest tests/kernels $(call side_by_side,$(PYTHON)) $(ARGS)
endif

offline-build:
	cmake -S . -B build/offline -DCMAKE_BUILD_TYPE=Release \
	-DPython_EXECUTABLE="$$("$(PYTHON)" -c 'import sys; print(sys.executable)')"
	cmake --build build/offline --parallel "$$(getconf _NPROCESSORS_ONLN)"

lint: $(VENV)/.spbench-linters $(VENV)/actionlint/bin/actionlint
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/clang-format" --dry-run --Werror $(SOURCES) tests/cuda_on_host/*.cc tests/cuda_on_host/*.h
	"$(BIN)/zizmor" --offline --quiet .github/workflows .github/actions/comment/action.yml action.yml
	@PATH="$(VENV)/actionlint/bin:$$PATH"; if command -v actionlint >/dev/null; \
	then echo actionlint; actionlint; \
	else echo "actionlint did NOT run: put it or micromamba on the PATH." >&2; fi

docs: $(VENV)/.spbench-linters
	"$(BIN)/mkdocs" build

# One file for every Python and platform. It names no registry.
lock: | $(VENV)/pyvenv.cfg
	$(INSTALL) uv
	"$(BIN)/uv" pip compile pyproject.toml --all-extras --group tools --universal --upgrade \
	--python-version 3.11 --no-annotate --custom-compile-command "make lock" --quiet \
	--output-file constraints.txt

clean:
	rm -rf .asv build "$(VENV)"/.spbench-*

$(VENV)/pyvenv.cfg:
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	{ echo "spbench needs Python 3.11 or later. Name one: make PYTHON=python3.12" >&2; exit 2; }
	"$(PYTHON)" -m venv "$(VENV)" || { rm -f "$@"; exit 2; }

# The install is editable, so only the compiled libraries can go stale. An accelerator's plug-in
# must be of the JAX release that is already there.
$(VENV)/.spbench-built$(EXTRA): $(VENV)/pyvenv.cfg pyproject.toml $(LOCK) CMakeLists.txt $(SOURCES) \
		| $(if $(filter cuda13,$(EXTRA)),$(VENV)/.spbench-nvcc)
	@$(call showing,Installing spbench and building its C++) $(INSTALL) --editable ".[test]"
ifneq ($(EXTRA),)
	$(INSTALL) "jax[$(EXTRA)]==$(JAX_RELEASE)"
endif
	@touch "$@"

# MKL is a large, optional download: without it, its rows are recorded as skipped.
$(VENV)/.spbench-rivals: $(VENV)/pyvenv.cfg | install
	@$(call showing,Installing MKL) $(INSTALL) --only-binary :all: \
	"mkl; sys_platform == 'linux' and platform_machine == 'x86_64'" && touch "$@" || \
	echo "Going on without MKL." >&2

# Driver 580 refuses the PTX of a later nvcc, and GPUs after sm_90 run from PTX.
$(VENV)/.spbench-nvcc: | $(VENV)/pyvenv.cfg
	command -v nvcc >/dev/null || "$(BIN)/python" -m pip install --upgrade --target "$(VENV)/cuda" \
	"cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]==13.0.*"
	@touch "$@"

# Apart from the environment, in which JAX would look for a GPU at every start.
$(VENV)/.spbench-plugin: $(LOCK) | install
	$(INSTALL) --upgrade --no-deps --target "$(VENV)/cuda-plugin" \
	"jax-cuda13-plugin==$(JAX_RELEASE)" "jax-cuda13-pjrt==$(JAX_RELEASE)"
	@touch "$@"

$(VENV)/.spbench-cmake: | install
	$(INSTALL) cmake
	$(INSTALL) --no-deps cmeel-eigen==3.4.1
	@touch "$@"

$(VENV)/.spbench-linters: pyproject.toml $(LOCK) | install
	$(INSTALL) clang-format "mkdocs<2" mypy ruff zizmor
	@touch "$@"

# Its makers publish no wheel. Without it, `lint` goes on and says so.
$(VENV)/actionlint/bin/actionlint: | install
	@command -v actionlint >/dev/null || ! command -v micromamba >/dev/null || \
	micromamba create --quiet --yes --prefix "$(abspath $(VENV))/actionlint" \
	--override-channels --channel conda-forge actionlint || echo "Could not install actionlint." >&2
