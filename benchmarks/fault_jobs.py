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


def is_review(body):
    return "You are reviewing a patch" in prompt_of(body)


def reply(body, job):
    prompt, seed = prompt_of(body), body["seed"]
    if is_review(body):
        return "The patch is right." if answers_in(body) else calling("read", path=PARTS[0])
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


# The job of report_faults.py. Its project is in shell, which starts faster than any test runner.
REPORT = "`sh double.sh 3` prints 5. It should print twice its argument, whatever that is."
RIGHT_FIX = "$1 * 2"


def program(expression):
    return f"echo $(({expression}))\n"


def claim(given, wanted):
    return f"sh expect.sh {given} {wanted}\n"


PROJECT = {  # Its tests pass. Each claim that is checked adds a line to the log.
    "double.sh": program("$1 + 2"),
    "expect.sh": 'echo >> "$LOG"; got=$(sh double.sh $1); echo "Got $got."; [ $got = $2 ]\n',
    "check.sh": "for test in tests/test_*.sh; do sh $test || exit 1; done\n",
    "holdout.sh": claim(100, 200),
    "tests/test_two.sh": claim(2, 4),
}
# Each step's fix, and the name and text of its test.
ATTEMPTS = {
    1: ("$1 == 3 ? 7 : $1 + 2", "three", claim(3, 6)),  # It is close, but fails its own test.
    2: ("$1 == 3 ? 6 : $1 + 2", "three", None),  # It goes on from 1, and fits only the example.
    3: ("$1 % 50 * 2", "five", claim(5, 10)),  # It disagrees with 2, and fails the holdout.
    4: ("$1 > 0 ? $1 * 2 : 0", "seven", claim(7, 14)),
    5: ("$1 < 0 ? 0 : $1 + $1", "nine", claim(9, 18)),  # It agrees with 4, and is as wrong.
    # It follows up the second look. It spoils that test, so it is returned with the original.
    6: (RIGHT_FIX, "negative", claim(-1, -2) + claim(0, 1)),
}


def reply_to_report(body, step):
    """Write a step's files or a reviewer's test, and finish once the tools have answered."""
    if not is_review(body):
        fix, name, test = ATTEMPTS[step]
    elif program(RIGHT_FIX) in prompt_of(body):
        return "The patch is right." if answers_in(body) else calling("read", path="double.sh")
    else:
        fix, name, test = None, "negative", claim(-1, -2)
    path = f"tests/test_{name}.sh"
    replies = sum(message["role"] == "assistant" for message in body["messages"])
    if replies % 2:  # A conversation that is continued has two from each earlier attempt.
        return calling("finish", summary=f"Worked on {path}.", test_command=f"sh {path}")
    files = {"double.sh": fix and program(fix), path: test}
    return Calls([("write", {"path": path, "text": text}) for path, text in files.items() if text])


# The job of conversation_faults.py. The parts add up to 10 at the start.
TARGET = 36
# It raises the value from wherever it is, so a restart goes on as if nothing had happened.
COUNTING_AGENT = f"""
until [ "$(cat value.txt)" -ge {TARGET} ]; do
  echo $(($(cat value.txt) + 7)) > value.txt
  branchwise-measure "Add seven to the value" || break
done
"""


def writing(path, value, last="measure"):
    edit = ("run", {"command": f"echo {value} > {path}"})
    return Calls([edit, (last, {"summary": f"Make {path} {value}"})])


def reply_in_conversation(body):
    """Play the first conversation, the second, or the fresh one, each of which has its replies."""
    prompt, (value, other, _) = prompt_of(body), PARTS
    if all(tool["function"]["name"] != "measure" for tool in body.get("tools", ())):
        return calling("finish", summary="I found nothing wrong.")
    if "different algorithm" in prompt:
        replies = [writing(other, 5), calling("read", path=other), writing(other, 6, "finish")]
    elif "Notes of an earlier agent" in prompt:
        replies = [writing(value, 19), writing(value, 30)]
    else:
        replies = [writing(value, n) for n in (12, "broken", 11, 20)]
        replies.append(calling("finish", summary="Try the other file."))
    return replies[sum(message["role"] == "assistant" for message in body["messages"])]
