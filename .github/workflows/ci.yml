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
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - name: Install the CPU builds of torch
        run: |
          python scripts/lowest_versions.py > lowest.txt
          for pair in .venv:constraints.txt .venv-lowest:lowest.txt; do
            python -m venv "${pair%:*}"
            "${pair%:*}/bin/pip" install --upgrade "pip>=24"  # 23.0 rejects PyTorch's index
            "${pair%:*}/bin/pip" install "$(grep ^torch== "${pair#*:}")" --index-url https://download.pytorch.org/whl/cpu
          done
      - run: .ci/run
