"""Optimises a prompt on twelve cases, then checks the winner on thirty that it never saw."""

import datetime
import random

from branchwise import Budget, Evaluation, Model, Pareto, search

START = "Rewrite this date."
STYLES = ("%d %B %Y", "%b %d, %Y", "Paid on %A the %d of %B, %Y.")
days = [datetime.date.fromordinal(n) for n in random.Random(0).sample(range(730_000, 740_000), 42)]
cases = [(day.strftime(STYLES[n % 3]), day.isoformat()) for n, day in enumerate(days)]
seen, unseen = cases[:12], cases[12:]
model = Model()


def reply(prompt, text):
    try:
        return model.ask(text, system=prompt, temperature=0, max_tokens=30)
    except ValueError:  # it ran on
        return "(too long)"


def grade(prompt, cases):
    rows = [{"input": text, "got": reply(prompt, text), "wanted": right} for text, right in cases]
    passed = [row["got"] == row["wanted"] for row in rows]
    misses = [row for row in rows if row["got"] != row["wanted"]]
    return Evaluation(sum(passed) / len(passed), misses[:3], {"length": len(prompt)}, passed)


def propose(node):
    request = (
        f"A model was given this instruction: {node.state}\nIts mistakes: {node.feedback}\n"
        "Write a better instruction, in one or two sentences, that makes it give just what is "
        "wanted for any such input. Reply with the instruction alone."
    )
    return [model.ask(request, temperature=1, max_tokens=200)]


budget = Budget(nodes=12, calls=250)
result = search(START, propose, lambda node: grade(node.state, seen), Pareto(), budget, goal=1)
print(result)
for node in result.front(score="max", length="min"):
    print(f"On the front: {node.score:.0%} with {node.state!r}")
before, after = (grade(prompt, unseen).score for prompt in (START, result.best.state))
print(f"On unseen cases: {before:.0%} at the start, and {after:.0%} for the winner.")
