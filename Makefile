PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
SPECS := $(basename $(notdir $(wildcard specs/*.op)))

.PHONY: test test-torch sweeps check-headers demo lint clean

test: $(INSTALLED)
	$(BIN)/pytest -n auto -m "not sweep and not torch"

# The tests that need PyTorch, in a venv of their own. TORCH_PYTHON names another Python that has it,
# TORCH_NPU_FOLDER a folder with torch_npu's wheel unpacked, and CANN_BENCH a checkout of that.
test-torch: $(if $(TORCH_PYTHON),,$(VENV)/torch/.installed)
	TORCH_NPU_FOLDER="$(or $(TORCH_NPU_FOLDER),$(VENV)/torch/npu)" PYTHONPATH="$(CURDIR)" $(or $(TORCH_PYTHON),$(VENV)/torch/bin/python) -m pytest -m torch \
	  $(shell grep -rl --include='test_*.py' mark.torch tests)

# Random specs and further cases, of which `test` runs a few. This takes about an hour.
sweeps: $(INSTALLED)
	$(BIN)/pytest -n auto -m sweep
	for arch in 2201 3510; do \
	  $(BIN)/python tests/kernel/compositions.py --arch $$arch --model && \
	  $(BIN)/python tests/kernel/product_specs.py --arch $$arch --model || exit; \
	done
	$(BIN)/python tests/kernel/compositions.py

# Every stock project against the vendor's headers: make check-headers HEADERS=path/to/asc-devkit
# For a CANN 8, add ARGS='--arch 2201 --cann 8 --style registered'.
check-headers: $(INSTALLED)
	$(BIN)/python tests/project/stock_against_headers.py $(ARGS) --headers "$(HEADERS)"

demo: $(INSTALLED)
	rm -rf build/demo
	$(BIN)/opdsl eval $(SPECS) -o build/demo/golden
	$(BIN)/opdsl run mha -o build/demo/attention --case causal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

clean:
	rm -rf $(VENV) build dist

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q opdsl
	touch $@

$(VENV)/torch/.installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.[dev,torch]'
	# Only its headers are read, and it stays off the path, where it would look for a device.
	-$(@D)/bin/pip install --quiet --no-deps --upgrade --target $(@D)/npu \
	  "torch-npu==$$($(@D)/bin/python -c 'import torch; print(torch.__version__.rsplit(".", 1)[0])').*"
	touch $@
