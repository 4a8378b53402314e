PYTHON ?= python3
UV := .tools/bin/uv
CCUSAGE := .tools/node_modules/.bin/ccusage
RUN := $(UV) run --locked --all-extras

.PHONY: demo test test-unit lint rates benchmark

demo: $(UV)  ## Run the pipeline on a month of synthetic traffic
	$(UV) run --locked cacheledger demo

test: $(UV)  ## Run the unit and integration tests
	$(RUN) pytest -n 2 --dist loadfile

test-unit: $(UV)  ## Run the tests that need no gate, subprocess or server
	$(RUN) pytest -n 2 --dist loadfile tests/unit

lint: $(UV)  ## Check style, types and the import layers
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports --no-logo

venv: | $(UV)  ## Create an environment with pip, on the Python in .python-version
	$(UV) venv --seed venv

rates: $(UV)  ## Refresh the bundled list prices from the newest genai-prices
	$(UV) run --upgrade-package genai-prices cacheledger rates sync --out rate_tables

benchmark: $(UV) $(CCUSAGE)  ## Compare the pipeline's speed with ccusage, DuckDB and genai-prices
	$(RUN) python benchmarks/speed.py

# The first run of the launcher makes the native binary executable.
$(CCUSAGE): benchmarks/package.json | $(UV)
	cp benchmarks/package.json .tools/
	npm install --prefix .tools --engine-strict --no-audit --no-fund
	$(CCUSAGE) --version
	touch $(CCUSAGE)

# uv installs with any Python, and then finds or downloads the project's. The first command runs outside the
# checkout, because there pyenv would require the version in .python-version.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.tools"
	.tools/bin/pip install --quiet "uv>=0.14,<0.15"
