name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 4 * * 1"

permissions:
  contents: read

jobs:
  checks:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      # For the comparison with MuJoCo's own renderer.
      - run: sudo apt-get update && sudo apt-get install -y libosmesa6
      - run: .ci/run

  newest-versions:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      # pip does not read the pins under [tool.uv].
      - run: pip install --editable ".[control,video,wandb]" pytest pytest-xdist hypothesis && pytest

  long-tests:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: pip install uv && uv run --with vizdoom,minigrid,ale-py pytest -n 0 -m long --ignore tests/sweep/test_slurm.py
      - run: uv run tests/kernels/sanitize.sh native haswell
