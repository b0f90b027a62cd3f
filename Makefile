PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-long test-models test-ops test-amd hip-stand-in same-code lint check-wheel

demo: $(INSTALLED)
	"$(BIN)/python" examples/demo.py

# Two workers fill two cores, so the threads of NumPy and PyTorch would only spin.
test: export OMP_NUM_THREADS := 1
test: $(INSTALLED)
	"$(BIN)/lit" --workers=2 --succinct --verbose --show-unsupported test
	"$(BIN)/pytest" --numprocesses=2 --dist=loadscope --no-loadscope-reorder
	"$(BIN)/pytest" --numprocesses=2 --dist=loadscope test/amd

test-long: $(INSTALLED)
	"$(BIN)/pytest" --numprocesses=2 -m sweep --ignore=test/models

# Building the stand-in first makes a missing tool an error here, where `make test` skips.
test-amd: hip-stand-in
	"$(BIN)/pytest" --numprocesses=2 -m 'sweep or not sweep' test/amd

hip-stand-in: $(INSTALLED)
	PYTHONPATH=test "$(BIN)/python" -m support.amd build/hip

# Needs the `models` extra.
test-models: $(INSTALLED)
	"$(BIN)/pytest" --numprocesses=2 -m 'sweep or not sweep' test/models

# PyTorch's own samples of its ops, through `torch.compile`. OPS takes the script's arguments.
test-ops: $(INSTALLED)
	PYTHONPATH=test "$(BIN)/python" -P -m support.opinfo --jobs 2 $(OPS)

# For refactors: the check suite and any PROGRAMS must compile to the same PTX and ISA as at BASE.
BASE ?= HEAD
COUNT ?= 40
TARGETS ?= h100 a100 gfx942
same-code: $(INSTALLED)
	PYTHONPATH=test "$(BIN)/python" -m support.same_code $(BASE) $(PROGRAMS) \
		--count $(COUNT) --targets $(TARGETS)

# mypy and import-linter cannot follow an editable install's folder mapping, so they read a copy.
lint: $(INSTALLED)
	"$(BIN)/ruff" format --check
	"$(BIN)/ruff" check
	rm -rf build/layout && mkdir -p build/layout
	cp -Rp ridgeline build/layout/ && cp -Rp dialects kernels passes tools build/layout/ridgeline/
	cd build/layout && "$(BIN)/mypy" --config-file ../../pyproject.toml --cache-dir ../mypy \
		ridgeline ../../examples/demo.py
	cd build/layout && "$(BIN)/lint-imports" --no-cache ../../pyproject.toml

# Needs the `torch` extra.
check-wheel: $(INSTALLED)
	bash .ci/check-wheel

.venv/bin/pip:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml | .venv/bin/pip
	"$(BIN)/pip" install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
