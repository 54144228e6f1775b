VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := calib cli engines evaluate export models recipes runtime scenes train

# mypy cannot follow setuptools' package map, so it reads a folder of links.
build/mypy/actedge:
	mkdir -p $@ && for name in $(SOURCES); do ln -sfn ../../../$$name $@/$$name; done
