PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-slow test-oldest lint docs
install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/augenc demo

# The tests' tensors are tiny, so two processes with a thread each beat one with two.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --durations 15

test: $(INSTALLED)
	$(PYTEST) -m "not slow"

# By default, files with few tests go last, and the longest of all would then run while the other core waits.
test-slow: $(INSTALLED)
	$(PYTEST) --no-loadscope-reorder -m slow

# The quick tests and those of ONNX, with each direct dependency at the lowest version that pyproject.toml allows.
test-oldest: $(INSTALLED)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --editable '.[dev]'
	$(subst $(BIN),.venv-oldest/bin,$(PYTEST)) -m "not slow"
	$(subst $(BIN),.venv-oldest/bin,$(PYTEST)) -m slow -k onnx

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python docs/generate.py --check
	$(BIN)/mkdocs build --strict
