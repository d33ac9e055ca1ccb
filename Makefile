PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup
# The tests start many processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install quickstart test test-slow test-upt test-learning bench gpu-check lint docs

install: $(INSTALLED)

$(INSTALLED): setup.cfg requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.txt --editable '.[dev,generate,netcdf,onnx,tfrecord,upgrad,vtk]'
	touch $@

quickstart: install
	$(BIN)/python main_train.py --hp yamls/quickstart.yaml

test: install
	$(PYTEST) -m 'not slow and not upt_files and not learning'

# Whatever starts many processes or trains for long. docs/architecture.md lists it.
test-slow: install
	$(PYTEST) -m slow

# All of UPT's run files.
test-upt: install
	$(PYTEST) -m upt_files

# Each family trains on real data until it beats its baseline.
test-learning: install
	$(PYTEST) -m learning -rP --show-capture=stdout

# ONLY=training,loading picks some. PhysicsNeMo's MeshGraphNet needs torch-scatter, which is compiled against this torch.
bench: install
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.txt --editable '.[bench]'
	FORCE_ONLY_CPU=1 $(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.txt \
		--no-build-isolation torch-scatter
	$(BIN)/python -m benchmarks $(ONLY)

# It installs nothing, since a GPU machine has a torch of its own. ACCELERATOR=cpu tries the check itself.
ACCELERATOR ?= gpu
TABLE ?= outputs/gpu_check.md
gpu-check:
	PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" $(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON)) \
		-m benchmarks.gpu_check --accelerator $(ACCELERATOR) --output $(TABLE)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python scripts/write_reference.py
