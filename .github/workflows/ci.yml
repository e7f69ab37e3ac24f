name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
          cache: pip
      - name: Install the CPU build of torch
        run: |
          python -m venv .venv
          .venv/bin/pip install --constraint constraints.txt torch --index-url https://download.pytorch.org/whl/cpu
      - run: .ci/run
