"""Runs Flujo's and Kapso's published examples with only their imports changed.

python .ci/compatibility.py FOLDER
"""

import asyncio
import csv
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
from scripted import Server

from branchwise import Model, strategies

FOLDER = Path(sys.argv[1]).resolve()


def between(text, start, end):
    return text[text.index(start) : text.index(end, text.index(start)) if end else None]


def game_of_24(server):
    text = (FOLDER / "seeds/astar-step.txt").read_text()
    source = re.sub(
        r"from flujo\S+", "from branchwise.step", between(text, "import asyncio", "Notes")
    )
    source = source.replace("import Flujo", "import Runner as Flujo")
    program, results = {"__name__": "example"}, []

    def solved(numbers):
        exec(source.replace("[4, 4, 6, 8]", str(numbers)), program)
        gather = program["gather_result"]

        async def keep(*arguments, **options):
            results.append(await gather(*arguments, **options))
            return results[-1]

        program.update(gather_result=keep, print=lambda *_: None)
        asyncio.run(program["main"]())
        expression = results[-1].output["nums"][0]["expr"]
        uses_all = sorted(map(int, re.findall(r"\d+", expression))) == sorted(numbers)
        assert not results[-1].success or (uses_all and eval(expression) == 24)
        return results[-1].success

    with (FOLDER / "data/game24.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if 901 <= int(row["Rank"]) <= 1000]
    count = sum(solved(list(map(int, row["Puzzles"].split()))) for row in rows)
    print(f"Game of 24, ranks 901 to 1000: {count} of {len(rows)} solved.")
    assert count == 100
    assert not solved([1, 1, 1, 1])
    assert solved([4, 4, 6, 8])
    tracing = re.sub(
        r"from flujo\S+",
        "from branchwise.trace",
        between(text, "from flujo.application.tree_search_imp", None),
    )
    tracing = re.sub(r"\)\d+ lines.*", ")", tracing, flags=re.S)
    program["state"] = results[-1].context.tree_search_state
    exec(
        f"async def trace():\n{textwrap.indent(tracing, ' ')}\n return improvements,"
        " distilled_prompt",
        program,
    )
    improvements, distilled = asyncio.run(program["trace"]())
    assert improvements.suggestions
    assert distilled


class Handler(strategies.ProblemHandler):
    def run(self, path):
        return strategies.ProblemRunResult(len(Path(path, "value").read_text()))

    def get_problem_context(self):
        return "Make it longer."


def search_strategies(server):
    text = re.sub(
        r"from src\.\S+",
        "from branchwise.strategies",
        (FOLDER / "seeds/strategies.txt").read_text(),
    )
    Path("value").write_text("1")
    for arguments in ("init", "add .", "-c user.name=b -c user.email=b@localhost commit -m start"):
        subprocess.run(["git", *arguments.split()], check=True, capture_output=True)
    agent = strategies.CodingAgentConfig("command", agent_specific={"command": "echo >> value"})
    program = {"handler": Handler(), "llm_backend": Model("m", server.url), "agent_config": agent}
    exec(
        between(text, "from branchwise.strategies import SearchStrategyFactory", "Configuration"),
        program,
    )
    program["strategy"].run(strategies.ContextData("Make it longer."), 0)
    assert program["strategy"].get_best_experiment().score == 2
    program["strategy"].close()

    def improve(configuration, *flags):
        Path("../config.yaml").write_text(configuration)
        command = [
            sys.executable,
            "-m",
            "branchwise",
            "improve",
            "--goal",
            "Longer.",
            "--maximize",
            "--json",
        ]
        command += [
            "--metric",
            "wc -c < value",
            "--edit",
            "value",
            "--agent-command",
            "echo >> value",
        ]
        done = subprocess.run(
            [*command, "--config", "../config.yaml", "--budget-nodes", "2", *flags],
            capture_output=True,
            text=True,
        )
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    assert (
        improve(between(text, "search_strategy:", "LLM Tree Search Parameters"))["status"]
        == "improved"
    )
    assert server.requests[-1]["reasoning_effort"] == "high"
    Path("../plugin.py").write_text(
        between(text, "from branchwise.strategies import register_strategy", "Then configure")
    )
    outcome = improve(text.partition("Then configure: \n")[2], "--plugin", "../plugin.py")
    assert outcome["stop_reason"] == "strategy_stalled"  # the example's `run` is empty
    print("The factory, YAML and custom-strategy examples run.")


def script(body):
    schema = json.dumps(body.get("response_format"))
    ids = [int(number) for number in re.findall(r'"enum": \[(\d+)', schema)]
    return json.dumps({"ideas": [str(body["seed"])], "ids": ids})


with Server(script) as server, tempfile.TemporaryDirectory() as top:
    os.mkdir(f"{top}/work")
    os.chdir(f"{top}/work")
    os.environ.update(
        BRANCHWISE_BASE_URL=server.url,
        GEMINI_BASE_URL=server.url,
        GEMINI_API_KEY="none",
        XDG_CACHE_HOME=top,
    )
    game_of_24(server)
    del os.environ["BRANCHWISE_BASE_URL"]
    search_strategies(server)
