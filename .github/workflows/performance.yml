name: Performance

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: performance-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  cpu:
    uses: ./.github/workflows/compare.yml # zizmor: ignore[self-repository] actionlint refuses $/.
    with:
      platform: cpu
      runner: ubuntu-latest
