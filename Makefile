PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PIP := $(BIN)/python -m pip install --quiet
export PATH := $(BIN):$(PATH)

MODEL = HuggingFaceTB/SmolLM2-135M-Instruct
PROMPT = Why is the sky blue?
# Further options for pytest, such as TESTS='-m "not hub"'.
TESTS ?=

# They write test files. They need an old transformers to import, so they stay off the path.
PACKERS = autoawq==0.2.7.post3 auto-gptq==0.7.1

CXX_FILES = $(shell find apps core examples families tests tools -name '*.cpp' -o -name '*.h')

.PHONY: run test lint site build

run: export TRTMC_PROMPT := $(value PROMPT)
run: .venv/user build
	$(BIN)/trtmc run $(MODEL) --prompt "$$TRTMC_PROMPT"

# Hundreds of tests start Python, which may be set to write no bytecode.
# A file stays on one worker, which makes its fixtures once. In their order, the last files are short.
test: .venv/developer build
	$(BIN)/python -m compileall -q core/builder apps families
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(TESTS)

lint: .venv/developer build
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python tools/model_ci.py validate
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/python tools/clang_tidy.py $(filter %.cpp,$(CXX_FILES))

site: .venv/developer build
	$(BIN)/mkdocs build --config-file website/mkdocs.yml

# An editable install. Only the C++ that changed is compiled again.
build: .venv/user
	$(PIP) --no-build-isolation --no-deps --editable .

# Installs the lists in pyproject.toml that LISTS names.
define install
$(BIN)/python -c 'import tomllib; file = tomllib.load(open("pyproject.toml", "rb")); \
	project = file["project"]; extras = project["optional-dependencies"]; \
	print($(LISTS), sep="\n")' > $@.txt
$(PIP) --requirement $@.txt
touch $@
endef

.venv/user: LISTS = "cmake", "ninja", *file["build-system"]["requires"], *project["dependencies"]
.venv/user: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "trtmc needs Python 3.11+; name one, as in PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(install)

.venv/developer: LISTS = *file["dependency-groups"]["dev"], *extras["cuda"], *extras["serve"], *extras["verify"]
.venv/developer: .venv/user
	-$(PIP) --no-deps --only-binary :all: --upgrade --target .venv/packers $(PACKERS)
	$(install)
