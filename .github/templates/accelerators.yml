{% extends "compare.yml.jinja" %}
{% set kinds = ["gpu", "tpu"] %}

{% block trigger %}
name: Accelerator performance

# Only the act of labelling starts a run, so a later push does not ride on the label.
on:
  pull_request:
    types: [labeled]
{% endblock %}

{% block job %}
{% if kind == kinds[0] %}
  # Without a runner the other jobs are skipped, which would pass for a comparison.
  no-runner:
    name: Say that nothing was compared
    if: github.event.label.name == 'benchmark-accelerators' && vars.SPBENCH_GPU_RUNNER == '' && vars.SPBENCH_TPU_RUNNER == ''
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - run: |
          echo "::error::Nothing was compared: this run sees neither SPBENCH_GPU_RUNNER nor SPBENCH_TPU_RUNNER. A fork's pull request gets no repository variables, so push its commit to a branch here and label that pull request."
          exit 1
{% endif %}
  << kind >>:
    name: Compare on a << kind | upper >>
    if: github.event.label.name == 'benchmark-accelerators' && vars.SPBENCH_<< kind | upper >>_RUNNER != ''
    runs-on: ${{ vars.SPBENCH_<< kind | upper >>_RUNNER }}
    env:
      JAX_PLATFORMS: << "cuda" if kind == "gpu" else kind >>,cpu
{% endblock %}
