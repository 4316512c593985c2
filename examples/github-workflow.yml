# Copy this to .github/workflows/branchwise.yml, and label an issue `branchwise`.
name: branchwise

on:
  issues:
    types: [labeled]

permissions:
  contents: write
  issues: write
  pull-requests: write

jobs:
  solve:
    if: github.event.label.name == 'branchwise'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # A second label waits for the first, and then finds its draft.
    concurrency: branchwise-${{ github.event.issue.number }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Install your project
        run: python3 -m venv .venv && .venv/bin/pip install --editable . pytest

      # In your repository, this is OWNER/branchwise@COMMIT, or the path of a copy.
      - uses: ./
        id: branchwise
        with:
          check: pytest -q
          model: gpt-5.5
          budget-usd: 2
          budget-time: 45m
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

      - name: Keep the run, for `branchwise show`
        if: always() && steps.branchwise.outputs.run-dir
        uses: actions/upload-artifact@v4
        with:
          name: branchwise-run-${{ github.run_attempt }}
          path: ${{ steps.branchwise.outputs.run-dir }}
