name: Test and verify

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  UV_SYSTEM_PYTHON: "1"
  UV_TORCH_BACKEND: cpu  # the usual build of PyTorch for Linux brings gigabytes of CUDA

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install uv
      - run: uv pip install --compile-bytecode torch==2.13.0 --editable ".[dev]"
      - run: pytest

  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install uv
      - run: uv pip install torch==2.13.0 --editable ".[dev]"
      - run: crlbench verify .
      - run: ruff check . && ruff format --check . && mypy

  lowest-versions:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install uv
      - run: uv pip install --resolution lowest-direct "$(grep -o 'torch>=[0-9.]*' pyproject.toml)"
      - run: uv pip install .
      - run: .ci/lowest
