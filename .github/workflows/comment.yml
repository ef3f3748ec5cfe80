# Holds a write token, so it runs only the default branch's code and reads artifacts as data.
name: Performance comment

on: # zizmor: ignore[dangerous-triggers] A fork's own run cannot comment.
  workflow_run:
    workflows: [Performance, Accelerator performance]
    types: [completed]

permissions: {}

jobs:
  post:
    name: Post
    if: github.event.workflow_run.event == 'pull_request' && github.event.workflow_run.conclusion != 'skipped'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: read # To download the run's artifacts.
      contents: read
      pull-requests: write # To comment.
    # Two posters at once could each find no comment and add one.
    concurrency:
      group: comment-${{ github.event.workflow_run.workflow_id }}-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.12"
      - run: make install
      # Unlike a name, a pattern may match nothing. The files stay outside the checkout.
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          pattern: comparison-[cgt]pu
          merge-multiple: true
          path: ${{ runner.temp }}/comparisons
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - run: .venv/bin/spbench comment "$RUNNER_TEMP/comparisons" --post --workflow-run "$GITHUB_EVENT_PATH"
        env:
          GITHUB_TOKEN: ${{ github.token }}
