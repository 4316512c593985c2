# /// script
# requires-python = ">=3.11"
# dependencies = ["gepa==0.1.4"]
# ///
"""GEPA with its defaults in the world of specialists.py.

gepa_specialists.py {cases,proposals} SEED...

GEPA tries a proposal on three cases before it pays for all, so equal evaluations of cases buy it
more proposals. The other limit gives it as many proposals, for fewer evaluations.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import gepa

sys.path.insert(0, str(Path(__file__).parents[1]))
from specialists import CASES, EVALUATIONS, START, World


class Adapter:
    def __init__(self, world):
        self.world, self.proposals = world, 0

    def evaluate(self, batch, candidate, capture_traces=False):
        scores = [self.world.score(json.loads(candidate["levels"]), case) for case in batch]
        return gepa.EvaluationBatch(scores, scores, scores if capture_traces else None)

    def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
        return {"levels": [{"score": score} for score in eval_batch.scores]}

    def propose_new_texts(self, candidate, reflective_dataset, components_to_update):
        self.proposals += 1
        return {"levels": json.dumps(self.world.changed(json.loads(candidate["levels"])))}


def run(limit, seed):
    adapter = Adapter(world := World(seed))
    stops = {
        "cases": {"max_metric_calls": EVALUATIONS * CASES},
        "proposals": {"stop_callbacks": lambda state: adapter.proposals >= EVALUATIONS - 1},
    }
    result = gepa.optimize(
        {"levels": json.dumps(START)},
        list(range(CASES)),
        adapter=adapter,
        logger=SimpleNamespace(log=lambda message: None),
        seed=seed,
        **stops[limit],
    )
    return world.outcome([json.loads(each["levels"]) for each in result.candidates])


print(json.dumps([run(sys.argv[1], int(seed)) for seed in sys.argv[2:]]))
