"""Score texts by the words they share with a request, and keep the best within a budget."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

T = TypeVar("T")


def word_scorer(
    matches: Iterable[Collection[str]], weight: Callable[[int], float]
) -> Callable[[Iterable[str]], float]:
    """Return a function that scores a set of words by inverse document frequency.

    `matches` holds, for each text, the words that it shares with the request. `weight` gives a
    word's weight from the number of texts that contain it.
    """
    frequency = Counter(word for words in matches for word in words)
    # Sorted, so that rounding does not depend on the order of a set.
    return lambda words: sum(weight(frequency[word]) for word in sorted(words))


def fit(ranked: Iterable[T], size: Callable[[T], int], budget: int, max_skips: int) -> list[T]:
    """Take items in order while they fit. After the first, skip at most `max_skips` large ones."""
    chosen = []
    for item in ranked:
        if (cost := size(item)) <= budget:
            chosen.append(item)
            budget -= cost
        elif chosen and (max_skips := max_skips - 1) < 0:
            break
    return chosen
