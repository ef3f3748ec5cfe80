name: Accelerator performance

# Only the act of labelling starts a run, so a later push does not ride on the label.
on:
  pull_request:
    types: [labeled]

permissions:
  contents: read

jobs:
  gpu:
    if: github.event.label.name == 'benchmark-accelerators' && vars.SPBENCH_GPU_RUNNER != ''
    uses: ./.github/workflows/compare.yml # zizmor: ignore[self-repository] actionlint refuses $/.
    with:
      platform: gpu
      runner: ${{ vars.SPBENCH_GPU_RUNNER }}
  tpu:
    if: github.event.label.name == 'benchmark-accelerators' && vars.SPBENCH_TPU_RUNNER != ''
    uses: ./.github/workflows/compare.yml # zizmor: ignore[self-repository] actionlint refuses $/.
    with:
      platform: tpu
      runner: ${{ vars.SPBENCH_TPU_RUNNER }}
