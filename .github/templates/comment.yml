{% extends "comment.yml.jinja" %}
{% set workflows = "Compare performance, Accelerator performance" %}

{% block post %}
      - run: |
          expected=()
          if [ "$WORKFLOW" = "Accelerator performance" ]; then
            [ -z "$GPU_RUNNER" ] || expected+=(--expect gpu)
            [ -z "$TPU_RUNNER" ] || expected+=(--expect tpu)
          fi
          spbench comment "$RUNNER_TEMP/comparisons" --post --workflow-run "$GITHUB_EVENT_PATH" "${expected[@]}"
        env:
          GITHUB_TOKEN: ${{ github.token }}
          WORKFLOW: ${{ github.event.workflow_run.name }}
          GPU_RUNNER: ${{ vars.SPBENCH_GPU_RUNNER }}
          TPU_RUNNER: ${{ vars.SPBENCH_TPU_RUNNER }}
{% endblock %}
