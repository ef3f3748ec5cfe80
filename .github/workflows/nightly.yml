name: Nightly

on:
  schedule:
    - cron: "23 1 * * *"
  workflow_dispatch:

permissions: {}

jobs:
  plan:
    name: Choose the runners
    # Another branch's commits would land among the default branch's in every series.
    if: github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      jobs: ${{ steps.runners.outputs.jobs }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      # This command needs only the standard library.
      - id: runners
        env:
          SPBENCH_CPU_RUNNER: ${{ vars.SPBENCH_CPU_RUNNER }}
          SPBENCH_GPU_RUNNER: ${{ vars.SPBENCH_GPU_RUNNER }}
          SPBENCH_TPU_RUNNER: ${{ vars.SPBENCH_TPU_RUNNER }}
        run: |
          jobs=$(python3 -m spbench runners)
          echo "jobs=$jobs" >> "$GITHUB_OUTPUT"

  measure:
    name: Measure ${{ matrix.platform }}, ${{ matrix.lane }} JAX
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.jobs) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 355
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          clean: true # Removes the .venv and the results that a self-hosted runner has kept.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: ${{ matrix.python }}
      - run: make bench
        timeout-minutes: 335 # Before the job's own limit, which would leave no time to upload.
        env:
          JAX_PLATFORMS: ${{ matrix.platform }}
          SPBENCH_LANE: ${{ matrix.lane }}
          SPBENCH_PROFILE: full
          # Not the runner's own, whose JAX could be any release.
          PYTHON: python${{ matrix.python }}
          VENV: .venv
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: always()
        with:
          name: results-${{ matrix.platform }}-${{ matrix.lane }}-${{ github.run_attempt }}
          path: |
            results/history
            results/asv
            results/bench.log

  merge:
    name: Save and report
    needs: [plan, measure]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: write # To push to the results branch.
      issues: write # To open or update the issue.
    # Two nights at once could each find no issue and open one.
    concurrency:
      group: nightly-merge
    outputs:
      artifact: ${{ steps.site.outcome == 'success' && format('pages-{0}', github.run_attempt) || '' }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.12"
      - run: make install
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          pattern: results-*
          path: ${{ runner.temp }}/arrived
      - run: .venv/bin/spbench ingest "$RUNNER_TEMP/arrived"
      - id: sync
        run: .venv/bin/spbench sync --branch results
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - run: .venv/bin/spbench report --out "$RUNNER_TEMP/report"
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with:
          name: report
          path: ${{ runner.temp }}/report
          overwrite: true
      - id: site
        uses: actions/upload-pages-artifact@7b1f4a764d45c48632c6b24a0339c27f5614fb0b # v4.0.0
        with:
          name: pages-${{ github.run_attempt }}
          path: ${{ runner.temp }}/report
      # A fault in the report must not hide a regression.
      - if: ${{ !cancelled() && steps.sync.outcome == 'success' }}
        run: .venv/bin/spbench issue --post --link "$RUN_URL" >> "$GITHUB_STEP_SUMMARY"
        env:
          GITHUB_TOKEN: ${{ github.token }}
          RUN_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}

  pages:
    name: Publish the report
    needs: merge
    if: ${{ !cancelled() && needs.merge.outputs.artifact != '' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      id-token: write # To prove to Pages where the site came from.
      pages: write # To publish.
    concurrency:
      group: nightly-pages
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@d6db90164ac5ed86f2b6aed7e0febac5b3c0c03e # v4.0.5
        with:
          artifact_name: ${{ needs.merge.outputs.artifact }}
