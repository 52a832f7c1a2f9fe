PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: build
build:
	$(BIN)/python -m pip install --quiet --no-build-isolation --no-deps --editable .
