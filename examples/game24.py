"""The Game of 24 with A*: python game24.py 4 4 6 8"""

import itertools
import sys
from fractions import Fraction

from branchwise import search


def propose(node):
    """A state is a sorted list of [value, expression]. A move joins two of them."""
    terms = node.state
    for i, j in itertools.permutations(range(len(terms)), 2):
        (a, left), (b, right) = terms[i], terms[j]
        a, b = Fraction(a), Fraction(b)
        rest = [term for k, term in enumerate(terms) if k not in (i, j)]
        results = {"+": a + b, "-": a - b, "*": a * b} | ({"/": a / b} if b else {})
        for sign, value in results.items():
            yield sorted([*rest, [str(value), f"({left} {sign} {right})"]])


def evaluate(node):
    values = [Fraction(value) for value, _ in node.state]
    if len(values) == 1:
        return float(values[0] == 24)
    return 0.9 / (1 + min(abs(value - 24) for value in values))


if __name__ == "__main__":
    numbers = sys.argv[1:] or ["4", "4", "6", "8"]
    result = search([[n, n] for n in numbers], propose, evaluate, goal=1.0)
    print(f"{result.best.state[0][1]} = 24" if result.solved else "There is no solution.")
