# `demo` installs the base package into .venv-base, with the default python3.
# `test` and `lint` install everything into .venv, with the version in .python-version. PYTHON=PATH overrides both.
BIN := .venv/bin
PIP_INSTALL := -m pip install --quiet --editable

.PHONY: demo test lint

demo: .venv-base/installed
	.venv-base/bin/rlcompopt optimize data/samples/c/*.c data/samples/cpp/*.cpp -o build/demo/

# The tests find CMake and Ninja on PATH.
test: .venv/installed
	PATH="$$PWD/$(BIN):$$PATH" $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

.venv-base/installed: pyproject.toml
	scripts/create_venv.sh base .venv-base
	.venv-base/bin/python $(PIP_INSTALL) .
	touch $@

.venv/installed: pyproject.toml
	scripts/create_venv.sh train .venv
	$(BIN)/python $(PIP_INSTALL) ".[dev]"
	touch $@
