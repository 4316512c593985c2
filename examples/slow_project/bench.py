"""Prints the seconds that a day's orders take."""

import random
import time

from orders import counts, unique

ids = random.Random(0).choices(range(2000), k=4000)
started = time.perf_counter()
first, totals = unique(ids), counts(ids)
elapsed = time.perf_counter() - started
assert len(first) == len(totals) == len(set(ids)) and sum(totals.values()) == len(ids)
print(elapsed)
