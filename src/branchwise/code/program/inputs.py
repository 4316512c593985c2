"""Generate further inputs for a program by varying those of its tests. No model is called."""

import ast
import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from random import Random
from typing import Any

from branchwise.models.replies import parse

_MAX_CALLS, _MAX_INPUTS, _MAX_TESTS = 60, 8, 20
_MAX_CALL, _MAX_INPUT = 500, 2000  # characters of a test's call, or input, that is varied


def varied_calls(sources: Sequence[str], names: Collection[str], rng: Random) -> dict[str, str]:
    """Change the literal arguments of the tests' calls. Map each new call to the one it is from."""
    known = {_call(*call): call for call in _literal_calls(sources, names)}
    origins = [call for call in known if len(call) < _MAX_CALL]
    origins = rng.sample(origins, min(len(origins), _MAX_TESTS))
    calls: dict[str, str] = {}
    for _ in range(5 * _MAX_CALLS if origins else 0):
        name, arguments = known[origin := rng.choice(origins)]
        for _ in range(rng.choice([1, 1, 2, 3])):
            numbers = list(_numbers(arguments))
            arguments = [_vary(a, rng, numbers) if rng.random() < 0.7 else a for a in arguments]
        if (call := _call(name, arguments)) not in known and len(calls) < _MAX_CALLS:
            calls.setdefault(call, origin)
    return calls


def varied_inputs(inputs: Sequence[str], rng: Random) -> dict[str, str]:
    """Change the numbers on each input's last line, since earlier lines tend to hold counts.

    Map each new input to the one it is from.
    """
    varied: dict[str, str] = {}
    short = [given for given in inputs if len(given) < _MAX_INPUT]
    for _ in range(4 * _MAX_INPUTS if short else 0):
        head, newline, last = (origin := rng.choice(short)).rstrip("\n").rpartition("\n")
        last = re.sub(r"\d{1,18}", lambda number: str(_vary(int(number[0]), rng, [])), last)
        if (given := f"{head}{newline}{last}\n") not in inputs and len(varied) < _MAX_INPUTS:
            varied.setdefault(given, origin)
    return varied


def _literal_calls(
    sources: Sequence[str], names: Collection[str]
) -> Iterator[tuple[str, list[Any]]]:
    for tree in filter(None, map(parse, sources)):
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and not node.keywords:
                name = getattr(node.func, "id", getattr(node.func, "attr", ""))
                with contextlib.suppress(ValueError, TypeError):
                    if name in names:
                        yield name, [ast.literal_eval(value) for value in node.args]


def _call(name: str, arguments: list[Any]) -> str:
    return f"{name}({', '.join(map(_literal, arguments))})"


def _literal(value: Any) -> str:
    """Write a value as `repr` does, but with sets sorted, so that every process writes the same."""
    if isinstance(value, set) and value:
        return f"{{{', '.join(sorted(map(_literal, value)))}}}"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {_literal(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    return repr(value)


def _numbers(value: Any) -> Iterator[int]:
    if type(value) is int:
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _numbers(item)


def _vary(value: Any, rng: Random, numbers: list[int]) -> Any:
    """Change a value but keep its type, sign and elements, so that it is probably still valid.

    An integer may become another of the call's `numbers`, since equal values tell `<` from `<=`.
    """
    if isinstance(value, bool):
        return rng.random() < 0.5
    if isinstance(value, int):
        near = [abs(value) + rng.randint(-3, 3), rng.randint(1, 12)]
        others = [abs(number) for number in numbers if number != value and abs(number) <= 1000]
        size = max(min(abs(value), 1), rng.choice([*near, *rng.sample(others, bool(others))]))
        return -size if value < 0 else size
    if isinstance(value, float):
        return round(value * rng.uniform(0.5, 1.5), 2)
    if isinstance(value, dict):
        return {key: _vary(item, rng, numbers) for key, item in value.items()}
    if isinstance(value, str):
        separator = " " if " " in value else ""
        return separator.join(_rearranged(value.split(" ") if separator else list(value), rng))
    if isinstance(value, list):
        items = _rearranged(value, rng)
        return [_vary(item, rng, numbers) if rng.random() < 0.3 else item for item in items]
    if isinstance(value, tuple):
        return tuple(_vary(item, rng, numbers) for item in value)
    return value


def _rearranged(parts: list[Any], rng: Random) -> list[Any]:
    parts = list(parts)
    for _ in range(rng.randint(1, 2) if parts else 0):
        move, place = rng.randrange(3), rng.randrange(len(parts))
        if move == 0 and len(parts) > 1:
            del parts[place]
        elif move == 1:
            parts.insert(place, rng.choice(parts))
        else:
            rng.shuffle(parts)
    return parts
