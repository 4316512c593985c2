"""CPU time for a node, beside peers on the same workload: five children a node, free callbacks.

    python benchmarks/engine.py [--treequest PYTHON] [--flujo PYTHON] [--million]

Each peer needs an interpreter that has it; the top of each file in peers/ lists its needs.
"""

import argparse
import hashlib
import itertools
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PEERS = Path(__file__).parent / "peers"


def score(node):
    digest = hashlib.blake2b(node.state.encode(), digest_size=4).digest()
    return int.from_bytes(digest) / 2**32 * 0.99


def measure(nodes, name, folder):
    import branchwise

    numbers, search = itertools.count(), branchwise.search
    policy, budget = getattr(branchwise, name)(), branchwise.Budget(nodes=nodes)

    def propose(node):
        return [str(next(numbers)) for _ in range(5)]

    cpu, wall = time.process_time(), time.perf_counter()
    result = search("root", propose, score, policy, budget, run_dir=folder or None)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    assert len(result.tree) == nodes + 1
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"us_per_node": cpu / nodes * 1e6, "seconds": wall, "peak_mib": peak}


def once(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout.splitlines()[-1])


def median(*command, times=5):
    """Of fresh processes. FOLDER stands for a new folder each time."""
    costs = []
    for _ in range(times):
        with tempfile.TemporaryDirectory() as folder:
            costs.append(once(*(folder if part == "FOLDER" else part for part in command)))
    return statistics.median(cost["us_per_node"] for cost in costs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--treequest", metavar="PYTHON")
    parser.add_argument("--flujo", metavar="PYTHON")
    parser.add_argument("--million", action="store_true")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        return print(json.dumps(measure(int(arguments.one[0]), *arguments.one[1:])))
    ours, bare = [sys.executable, __file__, "--one"], [sys.executable, PEERS / "bare_loop.py"]
    for nodes in (100, 10_000, 100_000):
        costs = {store: median(*bare, nodes, store) for store in ("memory", "journal")}
        rows = {f"bare loop, {store}": cost for store, cost in costs.items()}
        for name in ("AStar", "MCTS", "Adaptive"):
            rows[f"{name}, memory"] = median(*ours, nodes, name, "")
        rows["AStar, journal"] = median(*ours, nodes, "AStar", "FOLDER")
        times = 5 if nodes == 100 else 1
        for name in ("bestfirst", "mcts") if arguments.treequest and nodes <= 10_000 else ():
            peer = [arguments.treequest, PEERS / "treequest_nodes.py", nodes, name]
            rows[f"TreeQuest {name}"] = median(*peer, times=times)
        for store in ("memory", "sqlite")[: {100: 2, 10_000: 1}.get(nodes, 0)] * bool(
            arguments.flujo
        ):
            rows[f"Flujo, {store}"] = median(
                arguments.flujo, PEERS / "flujo_nodes.py", nodes, store, times=1
            )
        print(f"\n{nodes:,} nodes: µs a node, times the bare loop, times cheaper than best-first")
        for name, cost in rows.items():
            floor = costs["journal" if name.endswith(("journal", "sqlite")) else "memory"]
            cheaper = (
                f"{rows['TreeQuest bestfirst'] / cost:8.1f}" if "TreeQuest mcts" in rows else ""
            )
            print(f"{name:22}{cost:10.1f}{cost / floor:8.1f}{cheaper}", flush=True)
    if arguments.million:
        with tempfile.TemporaryDirectory() as folder:
            for what in ("run", "reopened"):
                facts = once(*ours, 1_000_000, "AStar", folder)
                print(
                    f"A million nodes, {what}: {facts['seconds']:.1f} s,"
                    f" {facts['peak_mib']:.0f} MiB"
                )


if __name__ == "__main__":
    main()
