# /// script
# requires-python = ">=3.11"
# dependencies = ["treequest"]
# ///
"""CPU time per node in TreeQuest: five children a node, free callbacks, no goal.

treequest_nodes.py NODES {mcts,bestfirst}
"""

import hashlib
import json
import sys
import time

from treequest import StandardMCTS
from treequest.algos.best_first_search import BestFirstSearchAlgo


def score(state: str) -> float:
    return int.from_bytes(hashlib.blake2b(state.encode(), digest_size=4).digest()) / 2**32 * 0.99


nodes, name = int(sys.argv[1]), sys.argv[2]
if name == "mcts":
    algorithm = StandardMCTS(samples_per_action=5)
else:
    algorithm = BestFirstSearchAlgo(num_samples=5)
tree = algorithm.init_tree()
started = time.process_time()
for number in range(nodes):
    tree, trial = algorithm.ask(tree, ["expand"])
    tree = algorithm.tell(tree, trial.trial_id, (str(number), score(str(number))))
spent = time.process_time() - started
made = len(algorithm.get_state_score_pairs(tree))
print(json.dumps({"peer": f"treequest {name}", "nodes": made, "us_per_node": spent / made * 1e6}))
