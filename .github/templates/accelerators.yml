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
  << kind >>:
    name: Compare on a << kind | upper >>
    if: github.event.label.name == 'benchmark-accelerators' && vars.SPBENCH_<< kind | upper >>_RUNNER != ''
    runs-on: ${{ vars.SPBENCH_<< kind | upper >>_RUNNER }}
    env:
      JAX_PLATFORMS: << "cuda" if kind == "gpu" else kind >>
{% endblock %}
