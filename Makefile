# Each target makes its own environment in .venv first.
PYTHON ?= python3
BIN := .venv/bin
LESSONS ?= $(sort $(wildcard notebooks/[0-9]*.ipynb))

.PHONY: lab test test-intel lint lessons

# In a container, root is often the only user.
lab: .venv/.lab
	$(BIN)/jupyter lab --allow-root notebooks/01_first_kernel.ipynb

# The tests start hundreds of Pythons. Where none may write bytecode, each would compile the package again.
test: .venv/.dev .venv/intel .venv/colab
	$(BIN)/python -m compileall -q clmagic
	$(BIN)/python -m pytest --numprocesses auto --dist loadfile --no-loadscope-reorder

# The lessons again, on a second driver.
test-intel: .venv/.dev .venv/intel
	$(BIN)/python tests/on_intel.py notebooks --numprocesses auto --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deno lint
	$(BIN)/deno fmt --check

# Runs the lessons again, and stores their outputs.
lessons: .venv/.dev
	$(BIN)/python notebooks/_store.py $(LESSONS)

# Intel's CPU runtime, a second driver for the tests of faults. It has a folder of its own, where only they find it.
.venv/intel: | .venv/.dev
	$(BIN)/python -m pip install --quiet --no-deps --ignore-installed --prefix $@.part \
		intel-opencl-rt intel-cmplr-lib-rt intel-cmplr-lic-rt tbb tcmlib
	mv $@.part $@

# The old releases that Colab pins, for the tests that put this folder first on Python's path.
.venv/colab: | .venv/.dev
	$(BIN)/python -m pip install --quiet --no-deps --target $@.part \
		ipython==7.34.0 ipykernel==6.17.1 ipywidgets==7.7.1 jupyter-client==7.4.9 \
		backcall decorator entrypoints ipython-genutils nest-asyncio pickleshare
	mv $@.part $@

# Even an editable install copies the editor's files, so an edit to one installs it again.
.venv/.%: pyproject.toml $(wildcard labextension/*)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
