"""Choose which parts of the code a model sees in its prompt.

`files` picks files from a repository, `excerpts` picks definitions from one long program, and
`locations` quotes the lines that a failure cites. `instructions` finds the project's AGENTS.md.
Budgets count characters.

A resume finds a paid call by its prompt, so the same input must always give the same selection.
"""
