{% set is_action = true %}
{% from "actions/install.jinja" import install, python_input %}
{% from "steps.jinja" import comparing with context %}
name: spbench
description: Fails a pull request that makes a JAX project slower. It needs only a read-only token.

inputs:
  arguments:
    description: Further options for `spbench compare`, parted by spaces, with no quoting.
    default: ""
  working-directory:
    description: The project's folder in the repository.
    default: .
<< python_input() >>

runs:
  using: composite
  steps:
<< comparing("cpu", install()) >>
