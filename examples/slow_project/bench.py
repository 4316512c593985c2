"""Prints the seconds that it takes to list a week's customers and count a day's orders."""

import random
import time

from orders import counts, distinct

week = random.Random(0).choices(range(4000), k=7000)
day = week[:1000]
started = time.perf_counter()
customers, orders = distinct(week), counts(day)
elapsed = time.perf_counter() - started
assert customers == sorted(set(week)) and sum(orders.values()) == len(day)
print(elapsed)
