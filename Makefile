PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/.runtime
	$(BIN)/degman demo --out out/demo

test: $(VENV)/.development lint
	$(BIN)/pytest

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.runtime: setup.py requirements-runtime.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.development: $(VENV)/.runtime requirements-dev.txt test/ros/requirements.txt test/ros/build_vision_msgs.py
	$(BIN)/pip install --quiet --editable '.[eval,ray]' -r requirements-dev.txt -r test/ros/requirements.txt
	$(BIN)/python test/ros/build_vision_msgs.py
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(VENV)/tensorrt-bindings/10 tensorrt-cu12-bindings==10.3.0
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(VENV)/tensorrt-bindings/11 'tensorrt-cu13-bindings==11.*'
	touch $@
