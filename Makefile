PYTHON ?= python3
VENV ?= .venv
RECIPE ?= starter
# By default build/NAME, after the recipe or its trained folder.
BUNDLE :=
PRECISION ?=
CALIB ?=
# The demo installs no TensorRT, so it asks for the CPU even where there is a GPU.
BACKEND ?= onnxruntime
# The interpreter that has TensorRT. It needs no PyTorch.
DEVICE_PYTHON ?= $(VENV)/bin/python
# Those of gpu-check to run: starter, tests, networks, resnext. By default, all.
STEPS ?=

BIN := $(VENV)/bin
SOURCES := $(subst /py.typed,,$(wildcard */py.typed))
TESTING := $(VENV)/.export $(VENV)/.train $(VENV)/.eval $(VENV)/.test

.PHONY: demo export test test-slow test-live test-arm lint test-bundles gpu-bundles gpu-check benchmark

demo: $(VENV)/.export
	$(BIN)/actedge export starter -o build/starter
	$(BIN)/actedge scene build/demo/scene.mp4
	$(BIN)/actedge run build/starter build/demo/scene.mp4 --backend $(BACKEND) \
		--video build/demo/annotated.mp4 --tubes build/demo/tubes.json
	@echo "Watch build/demo/annotated.mp4"

export: $(VENV)/.export
	$(BIN)/actedge export "$(RECIPE)" $(if $(BUNDLE),-o "$(BUNDLE)") \
		$(if $(PRECISION),--precision $(PRECISION)) $(if $(CALIB),--calib "$(CALIB)")

test: $(TESTING)
	$(BIN)/pytest -m "not slow and not service and not arm and not gpu and not standin"

test-slow: $(TESTING) $(VENV)/.ray
	$(BIN)/pytest -m "slow and not service and not gpu and not standin"

# These start Mosquitto, an RTSP server and Chromium, which .ci/run installs.
test-live: $(TESTING)
	$(BIN)/pytest -m "service and not gpu and not standin"

# It needs Debian and its qemu-user package, and keeps an aarch64 system in build/arm.
test-arm: $(TESTING) | build/test-bundles/starter-int8/manifest.json
	ACTEDGE_TEST_BUNDLES=build/test-bundles $(BIN)/pytest tests/arm

build/test-bundles/starter-int8/manifest.json:
	$(MAKE) test-bundles

# The GPU's tests, on a stand-in for each of JetPack 6's TensorRTs. It needs a C compiler.
test-standin: $(TESTING) test-bundles
	$(MAKE) --jobs=2 --output-sync --no-print-directory standin-8.6 standin-10.3

standin-%:
	OMP_NUM_THREADS=1 ACTEDGE_TEST_BUNDLES=build/test-bundles \
		$(BIN)/python -m tests.standin --tensorrt $* $(BIN)/pytest -m "gpu or standin"

lint: $(TESTING) $(VENV)/.ray $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=$(VENV)/src $(BIN)/mypy -p actedge -p benchmarks
	$(BIN)/lint-imports

benchmark: $(VENV)/.export
	$(BIN)/python -m benchmarks --device-python $(DEVICE_PYTHON)

# For tests that run where there is no PyTorch to export with.
test-bundles: build/test-bundles/.exported

build/test-bundles/.exported: $(VENV)/.export $(shell find $(SOURCES) -type f ! -name '*.pyc')
	for seed in 100 101 102 103 104 105 106 107 108; do \
		$(BIN)/actedge scene build/test-footage/$$seed.mp4 --seed $$seed --seconds 6 --fps 10 || exit; done
	$(BIN)/actedge export starter -o build/test-bundles/starter
	$(BIN)/actedge export starter -o build/test-bundles/starter-int8 --precision int8 --calib build/test-footage \
		--set 'budget={people_matched=0.97, keypoint_oks=0.9, labels_unchanged=0.97}'
	touch $@

# All of gpu-check that needs PyTorch, and none that needs a GPU.
gpu-bundles: $(TESTING) test-bundles
	$(BIN)/python -m benchmarks gpu-bundles

# Given a DEVICE_PYTHON, it installs and exports nothing, so that it runs offline.
gpu-check: $(if $(filter $(BIN)/%,$(DEVICE_PYTHON)),gpu-bundles $(VENV)/.rtx)
	$(DEVICE_PYTHON) -m benchmarks gpu-check $(STEPS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each of these marks an extra as installed.
$(VENV)/.%: pyproject.toml setup.py | $(VENV)/src/actedge
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# Editors and type checkers cannot follow setuptools' package map, so the path gets a folder of links.
$(VENV)/src/actedge: $(SOURCES:=/py.typed) | $(BIN)/python
	mkdir -p $@ && ln -sf $(SOURCES:%="$(CURDIR)/%") $@ && touch $@
	echo "$(abspath $(@D))" > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/actedge-src.pth"
