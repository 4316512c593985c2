"""What the jobs of faults.py run, and what their scripted server answers."""

import json

from scripted import Calls, answers_in, calling, fenced, prompt_of

KEY, RIGHT = "sk-campaign-0123456789", "def double(x): return x * 2"
SEARCH = """
import os, sys, branchwise as b
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
model, log = b.Model("m", flags["--base-url"], api_key_env="KEY"), os.path.abspath("../log")
def evaluate(node):
    with open(log, "a") as file: print(node.state, file=file)
    return 1 / (node.state % 5)
budget = b.Budget(**{n: int(flags[f"--budget-{n}"]) for n in ("nodes", "calls", "tokens")})
executor = None
if "--dask" in flags:
    import distributed
    executor = distributed.Client(flags["--dask"])
try:
    propose = lambda node: [int(model.ask(f"After {node.state}?")) + n for n in range(3)]
    policy, workers = getattr(b, flags["--strategy"])(), int(flags["--workers"])
    rest = {"workers": workers, "executor": executor, "seed": int(flags["--seed"])}
    b.search(None, propose, evaluate, policy, budget, run_dir="../run", **rest)
except b.InputError: sys.exit(2)
except b.Outage: sys.exit(3)
except KeyboardInterrupt: sys.exit(130)
"""


CHECK = """
n=$(cat value.txt)
for least in 5 15 25; do
  [ "$n" -ge $least ] && echo "<testcase name='$least'/>" && continue
  echo "<testcase name='$least'><failure/></testcase>"
done | sed '1i<testsuite>' | sed '$a</testsuite>' > report.xml
[ "$n" -ge 25 ]
"""
# `improve` adds up these files, so wins in two of them can be merged.
PARTS = ("value.txt", "other.txt", "yours.txt")
ADD = "awk '!/^[0-9]+$/ {bad = 1} {sum += $1} END {print bad ? \"broken\" : sum}'"


def converse(body, file):
    """Writes a draft, makes the value from it with an untidy command, and reads that back."""
    answers = answers_in(body)
    if not answers:
        return calling("write", path="draft.txt", text=f"{body['seed'] % 30}\n")
    if len(answers) == 1:
        command = f"cat draft.txt > {file} && rm draft.txt; touch scratch.txt"
        return Calls([("run", {"command": command}), ("read", {"path": file})])
    return f"Made it {answers[-1].rpartition('|')[2]}."


def reply(body, job):
    prompt, seed = prompt_of(body), body["seed"]
    file = PARTS[seed // 60 % 2 if job == "improve" else 0]
    if "tools" in body and (answers_in(body) or "The check exited" in prompt or seed % 2):
        return converse(body, file)
    if prompt.startswith("After"):
        return str(seed)
    if "Review this" in prompt:
        return '{"reward": 1, "reasoning": "Looks right."}'
    if "Make this change" in prompt:
        return f"{file}\n```\n{seed % 30 if seed % 4 else 'broken'}\n```"
    if prompt.startswith("Goal"):
        return json.dumps({"ideas": [f"Idea {seed}."], "ids": []})
    return fenced(RIGHT if seed % 29 == 0 else f"def double(x): return {seed % 7} + 0 * {seed}")
