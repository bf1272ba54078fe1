PYTHON ?= python3
BASE ?= HEAD~1
# An editable install rebuilds on import, with the tools that it finds on PATH.
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: demo test docs package accuracy compare survey bench bench-compare bench-history

demo:
	test -d .venv-demo || $(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python -m pip install --quiet ".[plot]"
	.venv-demo/bin/python examples/demo.py

.venv/bin/python:
	$(PYTHON) -m venv .venv

# One stamp for each of pyproject.toml's dependency groups.
.venv/%.stamp: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install --quiet --group $*
	.venv/bin/python -m pip install --quiet --no-build-isolation --no-deps --editable .
	touch $@

test: .venv/test.stamp
	bash ci/test.sh

docs: .venv/docs.stamp
	sphinx-build -W --keep-going -q docs docs/_build

package: .venv/test.stamp
	bash ci/package.sh

accuracy: .venv/test.stamp
	python -m benchmarks.accuracy "$(ONLY)"

compare: .venv/bench.stamp
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python -m benchmarks.peers "$(ONLY)"

survey: .venv/bench.stamp
	python -m benchmarks.survey "$(ONLY)"

bench: .venv/bench.stamp
	asv machine --yes
	asv run --python=same --quick --show-stderr --bench "$(ONLY)"

bench-compare: .venv/bench.stamp
	asv machine --yes
	asv continuous --factor 1.3 --interleave-rounds --bench "$(ONLY)" $(BASE) HEAD

bench-history: .venv/bench.stamp
	asv machine --yes
	asv run --skip-existing-successful --bench "$(ONLY)" HASHFILE:benchmarks/releases.txt
	asv publish
