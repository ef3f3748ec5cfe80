{% extends "nightly.yml.jinja" %}
{% from "actions.jinja" import checkout %}
{% from "install.jinja" import install with context %}
{% set lanes = "${{ needs.plan.outputs.lanes }}" %}

{% block plan %}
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
      lanes: ${{ steps.runners.outputs.lanes }}
    steps:
      - uses: << checkout() >>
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
          lanes=$(python3 -m spbench runners --lanes)
          printf 'jobs=%s\nlanes=%s\n' "$jobs" "$lanes" >> "$GITHUB_OUTPUT"

  measure:
    name: Measure ${{ matrix.platform }}, ${{ matrix.lane }} JAX
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.jobs) }}
    runs-on: ${{ matrix.runner }}
    env:
      JAX_PLATFORMS: ${{ matrix.platform }}
      SPBENCH_LANE: ${{ matrix.lane }}
      # The one that is set up here, and not the runner's own, whose JAX could be any release.
      PYTHON: python
      VENV: .venv
{% endblock %}

{% block measure %}
<< install("${{ matrix.python }}") >>
      - run: make bench
        timeout-minutes: 285 # Before the job's own limit, which would leave no time to upload.
        env:
          SPBENCH_PROFILE: full
      - if: always()
        run: |
          mkdir -p "$RUNNER_TEMP/results"
          find results -mindepth 1 -maxdepth 1 \( -name history -o -name asv -o -name bench.log \) -exec cp -r {} "$RUNNER_TEMP/results" \;
{% endblock %}

{% block merge %}
    needs: [plan, measure]
    outputs:
      artifact: ${{ steps.site.outputs.artifact_id }}
{% endblock %}

{% block publish %}
      - id: site
        uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        with:
          name: pages-${{ github.run_attempt }}
          path: ${{ runner.temp }}/report

  pages:
    name: Publish the report
    needs: merge
    if: ${{ !cancelled() && needs.merge.outputs.artifact != '' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      id-token: write # To prove to Pages where the site came from.
      pages: write # To publish.
    concurrency:
      group: nightly-pages
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      # Pages keeps the old site if it is given a commit twice, and actions/deploy-pages always
      # gives it the default branch's. The results branch has a new one every night.
      - id: deploy
        run: |
          api="repos/$GITHUB_REPOSITORY"
          version=$(gh api "$api/git/ref/heads/results" --jq .object.sha)
          token=$(curl --fail --silent --header "Authorization: Bearer $ACTIONS_ID_TOKEN_REQUEST_TOKEN" \
            "$ACTIONS_ID_TOKEN_REQUEST_URL" | jq --raw-output .value)
          url=$(gh api "$api/pages/deployments" --jq .page_url --field artifact_id="$ARTIFACT" \
            --raw-field pages_build_version="$version" --raw-field oidc_token="$token")
          echo "page_url=$url" >> "$GITHUB_OUTPUT"
          for _ in $(seq 60); do
            status=$(gh api "$api/pages/deployments/$version" --jq .status)
            case $status in succeed) exit 0 ;; *failed | *cancelled | *lost) break ;; esac
            sleep 10
          done
          echo "The deployment's status is: $status" >&2
          exit 1
        env:
          ARTIFACT: ${{ needs.merge.outputs.artifact }}
          GH_TOKEN: ${{ github.token }}
{% endblock %}
