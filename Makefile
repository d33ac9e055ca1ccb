PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
WORKERS := --numprocesses auto --maxprocesses 4 --dist loadgroup
PYTEST := $(BIN)/pytest $(WORKERS)
# The tests start many processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install quickstart test test-slow test-lowest test-upt test-learning bench gpu-check lint docs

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

# The tests that lean most on other packages, with the lowest versions of those that setup.cfg accepts.
LOWEST ?= .venv/lowest
WITH_LOWEST := $(wildcard tests/sources/formats/test_formats_*.py) \
	tests/config tests/plots tests/report tests/store/test_export.py tests/study/test_init.py tests/study/test_inspect.py \
	tests/callbacks/test_progress.py tests/callbacks/test_training_pictures.py tests/geometry/test_walls.py \
	tests/test_packaging.py::test_upt_gino_and_gns_need_no_compiler_and_no_compiled_extension
SLOW_WITH_LOWEST := tests/onnx/test_onnx.py::test_a_surface_in_space_and_the_force_on_it \
	tests/generation/test_generate.py::test_cases_are_read_as_they_are_and_kept
test-lowest: install
	$(BIN)/python scripts/lowest_bounds.py $(LOWEST)
	$(LOWEST)/bin/python -m pytest $(WORKERS) --disable-warnings -m 'not slow' $(WITH_LOWEST)
	$(LOWEST)/bin/python -m pytest $(WORKERS) --disable-warnings $(SLOW_WITH_LOWEST)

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
