name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/bisector-ci
            ~/.cache/huggingface
            ~/.cache/pip
          key: ci-${{ hashFiles('constraints.txt') }}
      - name: Let the sandbox start
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  # This job has never been run: no Mac was at hand. It may fail without failing the workflow until it has passed once.
  macos:
    runs-on: macos-15
    timeout-minutes: 30
    continue-on-error: true
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -c constraints.txt . pytest
      - run: pytest tests/prebuilt/test_known_engines.py tests/running/test_devices.py tests/cli/test_run.py
      - name: Two real releases of llama.cpp answer alike on Metal
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          cat >job.yaml <<'SPEC'
          recipe: llama.cpp
          prebuilt: true
          good: b8730
          bad: b8740
          models: {main: {hf: HuggingFaceTB/SmolLM2-135M-Instruct}}
          prompts: [{text: "What is the capital of France?", temperature: 0, max_tokens: 7}]
          min_failure_rate: 0.9
          SPEC
          bisector run job.yaml --json >result.json || true
          jq -e '.result.outcome == "not_reproduced"' result.json
