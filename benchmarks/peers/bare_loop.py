"""The floor: a best-first loop with duplicate detection and nothing else, on the peers' workload.

bare_loop.py NODES {memory,journal}
"""

import hashlib
import heapq
import itertools
import json
import sys
import tempfile
import time


def score(state: str) -> float:
    return int.from_bytes(hashlib.blake2b(state.encode(), digest_size=4).digest()) / 2**32 * 0.99


nodes, store = int(sys.argv[1]), sys.argv[2]
numbers, tree, heap, seen = itertools.count(), [("root", None, 0.0)], [(0.0, 0)], set()
with tempfile.TemporaryFile(buffering=0) as journal:

    def record(**fields: object) -> None:
        if store == "journal":
            journal.write(f"{json.dumps(fields)}\n".encode())

    started = time.process_time()
    while len(tree) < nodes:
        parent = heapq.heappop(heap)[1]
        record(kind="begin", node=parent)
        states, first = [str(next(numbers)) for _ in range(5)], len(tree)
        record(kind="receipt", result=states)
        for state in states:
            if (key := json.dumps(state, sort_keys=True)) not in seen:
                seen.add(key)
                value = score(state)
                record(kind="receipt", result=value)
                heapq.heappush(heap, (-value, len(tree)))
                tree.append((state, parent, value))
        record(kind="commit", nodes=tree[first:])
    spent = time.process_time() - started
print(
    json.dumps(
        {"peer": f"bare loop, {store}", "nodes": len(tree), "us_per_node": spent / len(tree) * 1e6}
    )
)
