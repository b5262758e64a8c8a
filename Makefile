# Each target sets up .venv first, so Python 3.11, make and gcc are all that a machine needs.
PYTHON ?= python3
VENV ?= .venv
TARGET ?= esp32
MODELS ?= examples

BIN := $(VENV)/bin
EXAMPLE := examples/fashion_mnist

.PHONY: example test lint bench flash need-esp-idf clean

example: $(VENV)/.installed
	$(BIN)/onnx2mcu compile $(EXAMPLE)/model.onnx -o build/fashion --name fashion \
		--target $(TARGET) --quantize int8 --calibration $(EXAMPLE)/calib.npz
	$(BIN)/onnx2mcu verify build/fashion --data $(EXAMPLE)/test.npz

test: $(VENV)/.installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal $(ARGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.installed
	$(BIN)/python benchmarks/speed.py "$(MODELS)" $(ARGS)

flash: need-esp-idf
	$(MAKE) example
	$(BIN)/onnx2mcu project build/fashion -o build/app-$(TARGET)
	idf.py -C build/app-$(TARGET) -p "$(PORT)" flash
	$(BIN)/onnx2mcu verify build/fashion --port "$(PORT)"

need-esp-idf:
	@missing=; \
	if [ -z "$(PORT)" ]; then missing=1; \
		echo "PORT is not set. Name the board's port and chip: make flash PORT=/dev/ttyUSB0 TARGET=esp32" >&2; fi; \
	if ! command -v idf.py >/dev/null; then missing=1; \
		echo "idf.py is not on PATH. Install ESP-IDF v5.0 or later (v5.1 for the C6, v5.3 for the P4), and run '. export.sh' from its folder in this shell." >&2; fi; \
	[ -z "$$missing" ]

clean:
	rm -rf build

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[test,lint]"
	touch $@
