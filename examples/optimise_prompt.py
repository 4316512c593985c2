"""Optimises a prompt on twelve cases, then checks the winner on thirty that it never saw."""

import datetime
import random
from difflib import SequenceMatcher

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
    marks = [SequenceMatcher(None, row["got"], row["wanted"]).ratio() for row in rows]
    misses = [row for row in rows if row["got"] != row["wanted"]]
    metrics = {"exact": 1 - len(misses) / len(rows), "length": len(prompt)}
    return Evaluation(sum(marks) / len(marks), misses[:3], metrics, marks)


def propose(node):
    request = (
        f"A model was given this instruction: {node.state}\nIts mistakes: {node.feedback}\n"
        "Write a better instruction, in one or two sentences, that makes it give just what is "
        "wanted for any such input. Reply with the instruction alone."
    )
    return [model.ask(request, temperature=1, max_tokens=200)]


budget = Budget(nodes=10, calls=250)
result = search(START, propose, lambda node: grade(node.state, seen), Pareto(), budget, goal=1)
print(result)
for node in result.front(score="max", length="min"):
    print(f"On the front: {node.score:.2f} with {node.state!r}")
for name, prompt in {"start": START, "winner": result.best.state}.items():
    checked = grade(prompt, unseen)
    print(f"Unseen cases, {name}: {checked.score:.2f} alike, {checked.metrics['exact']:.0%} exact")
