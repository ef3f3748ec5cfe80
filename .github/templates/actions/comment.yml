{% from "actions/install.jinja" import install, python_input %}
{% from "steps.jinja" import fetching_comparisons, posting %}
name: spbench comment
description: Posts a comparison from a workflow_run event, so that a fork's pull request gets one too.

inputs:
<< python_input() >>

runs:
  using: composite
  steps:
<< install("/../../..") >>
<< fetching_comparisons() >>
<< posting() >>
