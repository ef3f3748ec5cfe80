name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    name: Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12"] # 3.11 gets the oldest supported JAX, and 3.12 the newest that is locked.
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: ${{ matrix.python }}
      - run: make lint docs
        if: matrix.python == '3.12'
      - run: sudo apt-get update && sudo apt-get install -y g++-aarch64-linux-gnu && make other-compilers
        if: matrix.python == '3.12'
      - run: make test
      - run: make rehearse
      - run: make test-cuda-on-host compile-for-gpu
        if: matrix.python == '3.11'
      - run: JAX_PLATFORMS=cpu make first-run PYTHON=.venv/bin/python
        if: matrix.python == '3.11'
      - run: .ci/check-wheel
        if: matrix.python == '3.12'
