PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
SPECS := $(basename $(notdir $(wildcard specs/*.op)))

.PHONY: test sweeps demo lint clean

test: $(INSTALLED)
	$(BIN)/pytest -n auto -m "not sweep"

# Random specs and further cases, of which `test` runs a few. This takes about an hour.
sweeps: $(INSTALLED)
	$(BIN)/pytest -n auto -m sweep
	for arch in 2201 3510; do \
	  $(BIN)/python tests/kernel/compositions.py --arch $$arch --model && \
	  $(BIN)/python tests/kernel/product_specs.py --arch $$arch --model || exit; \
	done
	$(BIN)/python tests/kernel/compositions.py

demo: $(INSTALLED)
	rm -rf build/demo
	$(BIN)/opdsl eval $(SPECS) -o build/demo/golden
	for spec in $(SPECS); do $(BIN)/opdsl emit $$spec -o build/demo/kernel/$$spec || exit; done
	$(BIN)/opdsl run rms_norm -o build/demo/run -D M=100 -D K=333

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
