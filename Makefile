PYTHON ?= python3
BIN := .venv/bin
# The tests start many processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo docs lint test test-quick test-full test-seeds fuzz bench gpu-wheels pins

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[demo,export,media,robot,s3,serve,trackers,dev]'
	@# On all cores, where pip would use one. Some packages hold files that do not compile.
	@$(BIN)/python -W ignore -m compileall -qq -j0 .venv/lib || true
	touch $@

.venv/.fuzz-installed: .venv/.installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[fuzz]'
	@# For the test of --mos. What else they ask for is large, and not used.
	$(BIN)/python -m pip install --quiet --no-deps distillmos==0.9.1 xls-r-sqa==0.1.0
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

test-full: lint .venv/.fuzz-installed
	$(BIN)/pytest --numprocesses 2

# Longer than in test-full. Each target gets this long: make fuzz FUZZ_SECONDS=600 FUZZ_SEED=2
FUZZ_SECONDS ?= 60
FUZZ_SEED ?= 1
fuzz: .venv/.fuzz-installed
	FUZZ_SECONDS=$(FUZZ_SECONDS) FUZZ_SEED=$(FUZZ_SEED) $(BIN)/pytest tests/fuzz/test_fuzz.py

# The tests that depend on training, for each seed, precision and instruction set.
# bf16 under avx2 is emulated, and slow. For a part: make test-seeds SEEDS="0 1" PRECISIONS=fp32
SEEDS ?= 0 1 2 3 4
PRECISIONS ?= fp32 bf16
ISAS ?= native avx2
ENV_avx2 = $(shell $(BIN)/python -c 'from benchmarks.common import AVX2; print(*map("=".join, AVX2.items()))')
test-seeds: install
	@failed=; $(foreach isa,$(ISAS),for precision in $(PRECISIONS); do for seed in $(SEEDS); do \
		echo "== $(isa) $$precision seed $$seed"; \
		$(ENV_$(isa)) $(BIN)/pytest -q -m learns --train-seed $$seed --train-precision $$precision \
			|| failed="$$failed $(isa)/$$precision/$$seed"; \
	done; done;) \
	test -z "$$failed" || { echo "Failed:$$failed"; exit 1; }

# Made-up data unless you name your own: make bench SPEECH=FOLDER TEXT=FOLDER
bench: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt accelerate
	$(BIN)/python -m benchmarks.speed.bench $(if $(SPEECH),--speech "$(SPEECH)") $(if $(TEXT),--text "$(TEXT)")

# For benchmarks/gpu.sh on a machine without a network, whose PyTorch image lacks these or has
# older ones. For another image: make gpu-wheels WHEELS="soxr av" GPU_PYTHON=3.13
GPU_PYTHON ?= 3.12
WHEELS ?= av cffi filelock httpcore2 httpx2 huggingface-hub msgspec peft platformdirs \
	praatio pycparser pympi-ling pysubs2 python-calamine python-docx rapidfuzz sentencex \
	soundfile soxr transformers truststore
gpu-wheels: install
	rm -rf .wheels
	$(BIN)/python -m pip download --quiet --no-deps --only-binary :all: --constraint constraints.txt \
		--python-version $(GPU_PYTHON) $(foreach n,17 24 27 28 34,--platform manylinux_2_$(n)_x86_64) \
		--platform manylinux2014_x86_64 --dest .wheels $(WHEELS)
	@{ cat .wheels/*; git ls-files -z | xargs -0 cat; } | wc -c | \
		awk '{ printf "%.1f MiB with the source, of 64\n", $$1 / 2^20; exit $$1 > 2^26 }'

# Rewrite constraints.txt from .venv, after upgrading something there.
pins:
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt
