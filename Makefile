PYTHON ?= python3
BIN := .venv/bin
# The tests start many processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo docs lint test test-quick test-full bench pins

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[demo,export,media,robot,serve,trackers,dev]'
	@# On all cores, where pip would use one. Some packages hold files that do not compile.
	@$(BIN)/python -W ignore -m compileall -qq -j0 .venv/lib || true
	touch $@

demo: install
	$(BIN)/trainloom demo
	@echo "(First run \`source .venv/bin/activate\`, which puts trainloom on your PATH.)"

docs: install
	$(BIN)/python docs/settings.py

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Side by side, since mypy uses only one core.
test: install
	$(MAKE) -j2 lint test-quick

test-quick: install
	$(BIN)/pytest --numprocesses 2 -m 'not full'

test-full: lint
	$(BIN)/pytest --numprocesses 2

# Made-up data unless you name your own: make bench SPEECH=FOLDER TEXT=FOLDER
bench: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt accelerate
	$(BIN)/python -m benchmarks.speed.bench $(if $(SPEECH),--speech "$(SPEECH)") $(if $(TEXT),--text "$(TEXT)")

# Rewrite constraints.txt from .venv, after upgrading something there.
pins:
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt
