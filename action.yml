name: branchwise
description: Turn an issue into a draft pull request with its evidence, or into a comment on what was tried.

inputs:
  check:
    description: The command that runs your tests, such as `pytest -q`.
    required: true
  model:
    description: The model. Give its key in `env`.
    required: false
  budget-usd:
    description: The limit on dollars for one issue. Without some budget, the action refuses to start.
    required: false
  budget-time:
    description: The limit on time, such as `30m`. Keep it below the job's own.
    required: false
  arguments:
    description: More flags of `branchwise solve`, quoted as in a shell.
    required: false
  github-token:
    description: The token that reads the issue, pushes the branch, and opens the draft or comments.
    required: false
    default: ${{ github.token }}

outputs:
  pull-request:
    description: The address of the draft, if there is one.
    value: ${{ steps.publish.outputs.pull-request || steps.admit.outputs.pull-request }}
  run-dir:
    description: The run's folder, if a run was started.
    value: ${{ steps.admit.outputs.run-dir }}

# The steps are in src/branchwise/cli/action.py. No text of an issue passes through this file.
runs:
  using: composite
  steps:
    - name: Install branchwise
      id: install
      shell: bash
      run: |
        venv="$RUNNER_TEMP/branchwise/venv"
        [ -x "$venv/bin/branchwise" ] && exit
        for python in /usr/bin/python3 python3 "$RUNNER_TOOL_CACHE"/Python/3.*/*/bin/python3 ""; do
          "$python" -Ic 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
        done
        [ "$python" ] || { echo "::error::branchwise needs Python 3.11 or later, with venv."; exit 2; }
        "$python" -Im venv "$venv"
        "$venv/bin/python" -Im pip install --quiet --constraint "$GITHUB_ACTION_PATH/requirements.txt" \
          "$GITHUB_ACTION_PATH[hosted]"

    - name: Check the sender and the budget, and read the issue
      id: admit
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.github-token }}
        INPUT_CHECK: ${{ inputs.check }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_BUDGET_USD: ${{ inputs.budget-usd }}
        INPUT_BUDGET_TIME: ${{ inputs.budget-time }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
      run: '"$RUNNER_TEMP/branchwise/venv/bin/python" -Im branchwise.cli.action admit'

    - name: Solve the issue, with no token
      id: solve
      if: steps.admit.outputs.run-dir
      shell: bash
      env:
        GH_TOKEN: ""
        GITHUB_TOKEN: ""
        GH_ENTERPRISE_TOKEN: ""
        GITHUB_ENTERPRISE_TOKEN: ""
        RUN_DIR: ${{ steps.admit.outputs.run-dir }}
      run: 'exec "$RUNNER_TEMP/branchwise/venv/bin/python" -Im branchwise.cli.action solve'

    - name: Open the draft, or say what was tried
      id: publish
      if: always() && steps.admit.outputs.run-dir
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.github-token }}
        RUN_DIR: ${{ steps.admit.outputs.run-dir }}
      run: '"$RUNNER_TEMP/branchwise/venv/bin/python" -Im branchwise.cli.action publish'
