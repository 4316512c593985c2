"""Let `python -m branchwise` run the command."""

from branchwise.cli import main

main()
