PYTHON ?= python3
BIN := .venv/bin
PROGRAMS := .agent-programs
TOOLS := .test-tools
NPM_INSTALL := npm install --ignore-scripts --no-package-lock --no-audit --no-fund --prefix

.PHONY: install demo test test-slow test-model test-agents lint docs pin

# Tests start thousands of processes, and with PYTHONDONTWRITEBYTECODE each would compile the source.
install: .venv/installed
	@$(BIN)/python -m compileall -q src

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==0.13.15
	$(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python -r requirements.txt -e .
	touch $@

# In a copy, which stays for `branchwise show`.
demo: install
	rm -rf .demo && cp -r examples/bookings .demo && git init -q .demo
	cd .demo && PATH="$(CURDIR)/$(BIN):$$PATH" branchwise solve \
		"A booking within another must not shorten it." --check "pytest -q" --budget-time 3m

# Three processes keep two cores busy, since many tests wait for a server or a kill.
test: install
	$(BIN)/pytest -n 3 --dist worksteal -q -m "not slow and not model and not agents"

# These need srt, and the real runners of JavaScript.
test-slow: install $(TOOLS)/installed
	PATH="$(CURDIR)/$(TOOLS)/node_modules/.bin:$$PATH" \
		$(BIN)/pytest -n 3 --dist worksteal -q -m "slow and not model and not agents"

$(TOOLS)/installed: tests/package.json
	mkdir -p $(TOOLS)
	cp $< $(TOOLS)
	$(NPM_INSTALL) $(TOOLS)
	touch $@

test-model: install
	$(BIN)/pytest -q -m model

# RECORD=1 also rewrites the output that `make test` replays.
test-agents: install $(PROGRAMS)/installed
	PATH="$(CURDIR)/$(PROGRAMS)/node_modules/.bin:$$PATH" $(BIN)/pytest -q -m agents tests/agents

$(PROGRAMS)/installed: tests/agents/package.json
	mkdir -p $(PROGRAMS)
	cp $< $(PROGRAMS)
	$(NPM_INSTALL) $(PROGRAMS)
	node $(PROGRAMS)/node_modules/@anthropic-ai/claude-code/install.cjs
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/options.py > docs/options.md

pin:
	$(BIN)/uv pip compile --quiet --system-certs --universal --python-version 3.11 --all-extras --group dev --no-header --no-annotate pyproject.toml -o requirements.txt
