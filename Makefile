# PYTHON creates the environment in VENV. ARGS goes to pytest or to `asv run`.
PYTHON ?= python3
VENV ?= .venv
ARGS ?=

BIN := $(VENV)/bin
NATIVE := spbench/kernels/native
SOURCES := $(sort $(wildcard $(addprefix $(NATIVE)/*.,cc h cu cuh)))

.PHONY: install test sanitize bench lint clean

install: $(VENV)/.spbench-built

test: install
	"$(BIN)/python" -m pytest -n 2 $(ARGS)

# Python is not built with the sanitizers, so their runtime must be loaded before it. Needs GCC.
sanitize: install
	"$(BIN)/python" -m pip install --no-deps --upgrade --target build/sanitize \
	--config-settings cmake.define.SPBENCH_SANITIZE=ON .
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 SANITIZED_LIBRARY="$(CURDIR)/build/sanitize/$(NATIVE)" \
	"$(BIN)/python" -m pytest -n 2 --capture=sys tests/kernels $(ARGS)

# The summary also follows a failed run, because it gives the reasons. The status is asv's.
bench: install $(VENV)/.spbench-rivals
	"$(BIN)/asv" run $(ARGS); status=$$?; \
	if [ $$status != 1 ]; then "$(BIN)/spbench" summary || exit; fi; exit $$status

lint: $(VENV)/.spbench-linters $(VENV)/actionlint/bin/actionlint
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/clang-format" --dry-run --Werror $(SOURCES)
	"$(BIN)/zizmor" --offline --quiet .github/workflows
	@PATH="$(VENV)/actionlint/bin:$$PATH"; if command -v actionlint >/dev/null; \
	then echo actionlint; actionlint; \
	else echo "actionlint did NOT run: put it or micromamba on the PATH." >&2; fi

clean:
	rm -rf .asv build "$(VENV)"/.spbench-*

$(VENV)/pyvenv.cfg:
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	{ echo "spbench needs Python 3.11 or later. Name one: make PYTHON=python3.12" >&2; exit 2; }
	"$(PYTHON)" -m venv "$(VENV)" || { rm -f "$@"; exit 2; }

# The install is editable, so only the compiled library can go stale.
$(VENV)/.spbench-built: $(VENV)/pyvenv.cfg pyproject.toml CMakeLists.txt $(SOURCES)
	"$(BIN)/python" -m pip install --editable ".[test]"
	@touch "$@"

# MKL is a large, optional download: without it, its rows are recorded as skipped.
$(VENV)/.spbench-rivals: $(VENV)/pyvenv.cfg | install
	"$(BIN)/python" -m pip install --only-binary :all: \
	"mkl; sys_platform == 'linux' and platform_machine == 'x86_64'" && touch "$@" || \
	echo "Going on without MKL." >&2

$(VENV)/.spbench-linters: pyproject.toml | install
	"$(BIN)/python" -m pip install clang-format mypy ruff zizmor
	@touch "$@"

# Its makers publish no wheel. Without it, `lint` goes on and says so.
$(VENV)/actionlint/bin/actionlint: | install
	@command -v actionlint >/dev/null || ! command -v micromamba >/dev/null || \
	micromamba create --quiet --yes --prefix "$(abspath $(VENV))/actionlint" \
	--override-channels --channel conda-forge actionlint || echo "Could not install actionlint." >&2
