"""Prompts and reply limits fit the model's context, and use the budget."""

import json
import re

import pytest
from projects import improving, no_debugging
from scripted import Raw, error, fenced, prompt_of, tokens
from support import ASSERTS, RIGHT, cli, repository, result, tree_of, write, wrong

from branchwise import Model, search

VLLM = {
    "new": "This model's maximum context length is 4096 tokens. However, you requested {limit} "
    "output tokens and your prompt contains {read} input tokens.",
    "vague": "This model's maximum context length is 4096 tokens. However, you requested {limit} "
    "output tokens and your prompt contains at least {least} input tokens.",
    "old": "This model's maximum context length is 4096 tokens. However, you requested 9999 tokens "
    "({read} in the messages, {limit} in the completion).",
    "limit": "'max_tokens' or 'max_completion_tokens' is too large: {limit}. This model's maximum "
    "context length is 4096 tokens and your request has {read} input tokens.",
    "mute": "Too many tokens.",
}


def functions(count, name="helper"):
    body = 'def {0}_{1}(items):\n    """Sum {1}."""\n    return sum(item * {1} for item in items)\n'
    return "\n\n".join(body.format(name, number) for number in range(count))


def narrow(wording, answer, per_token=3):
    """A server with 4,096 tokens of context, which refuses whatever does not fit."""

    def script(body):
        read, limit = len(prompt_of(body)) // per_token, body["max_tokens"]
        if read + limit <= 4096:
            return answer
        return error(400, VLLM[wording].format(read=read, limit=limit, least=max(0, 4097 - limit)))

    return script


def solving(server, *more, tests=ASSERTS):
    write({"tests.py": tests})
    return "solve", "Write double.", "--tests", "tests.py", *server.flags, "--workers", 1, *more


@pytest.mark.parametrize("wording", VLLM)
@pytest.mark.parametrize("per_token", [2, 4])
def test_the_reply_limit_shrinks_before_the_prompt_does(wording, per_token, serve):
    server, prompt = serve(narrow(wording, "ok", per_token)), "word " * 600
    assert Model("m", server.url).ask(prompt) == "ok"
    assert set(server.prompts) == {prompt}
    assert server.requests[-1]["max_tokens"] > 1000


def test_a_described_context_is_met_without_a_refusal(serve):
    server = serve(narrow("new", "ok", per_token=2))
    server.routes["/v1/models"] = {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": 4096}]}
    server.routes["/tokenize"] = lambda body: {"count": len(prompt_of(body)) // 2}
    assert Model("m", server.url).ask("word " * 600) == "ok"
    assert [body["max_tokens"] for body in server.requests] == [4096 - 1500]


@pytest.mark.parametrize("wording", ["new", "vague", "mute"])
def test_a_repair_loses_tests_and_never_code(wording, serve):
    server, start = serve(narrow(wording, RIGHT)), functions(50) + "\n\ndef double(x):\n    pass\n"
    write({"start.py": start})
    cli(*solving(server, "--start", "start.py", tests=ASSERTS * 300))
    repairs = [prompt for prompt in server.prompts if "is wrong:" in prompt]
    assert all(start.strip() in prompt for prompt in repairs)
    assert len(repairs[-1]) < len(repairs[0])


def test_a_program_that_cannot_fit_is_refused(serve):
    server = serve(RIGHT)
    write({"start.py": functions(90)})
    server.script = narrow("new", RIGHT)
    said = cli(*solving(server, "--start", "start.py"), code=2).stderr
    assert re.search(r"context of 4,096 tokens, .* need about [\d,]+\. Raise", said)
    assert server.served == []


def test_an_attempt_too_long_to_repair_gives_way_to_a_draft(serve):
    server = serve(narrow("new", fenced(functions(90))))
    ended = result(*solving(server, "--strategy", "lats", "--budget-nodes", 8), code=1)
    assert {node.data["kind"] for node in tree_of(ended).nodes[1:]} == {"draft"}
    assert any(node.depth > 1 for node in tree_of(ended).nodes)


def test_a_users_prompt_keeps_its_code_or_fails_its_callback(serve):
    server, code = serve(narrow("new", "ok")), fenced(functions(60))
    model = Model("m", server.url)
    assert model.ask(f"{'A log. ' * 3000}\n{code}\n{'More. ' * 3000}\nMend it.") == "ok"
    assert code in server.prompts[-1]
    found = search(functions(90), model.proposer("Improve it."), lambda node: 0)
    assert all(functions(90) in prompt for prompt in server.prompts if "Improve" in prompt)
    assert len(found.tree) == 1


def ollama(serve, per_token, answer):
    """It cuts a long prompt, and says nothing."""

    def script(body):
        read = min(4096, len(prompt_of(body)) // per_token)
        text = answer if read < 4096 else "Nonsense."
        usage = {"prompt_tokens": read, "completion_tokens": 5}
        return Raw({"choices": [{"message": {"content": text}}], "usage": usage})

    server, running = serve(script), []
    server.routes["/api/show"] = {"capabilities": ["completion"]}
    server.routes["/api/ps"] = lambda body: {"models": running}
    loaded = {"name": "scripted:latest", "context_length": 4096}
    server.routes["/api/generate"] = lambda body: running.append(loaded) or {}
    return server


@pytest.mark.parametrize(("per_token", "calls"), [(4, 1), (1, 3)])
def test_ollama_never_answers_a_prompt_that_it_has_cut(
    per_token, calls, serve, caplog, monkeypatch
):
    monkeypatch.setenv("BRANCHWISE_CONTEXT", "32000")
    server = ollama(serve, per_token, "ok")
    assert Model("scripted", server.url).ask("word " * 8000) == "ok"
    assert len(server.requests) <= calls
    assert "was shortened" in caplog.text
    assert "whatever --context says" in caplog.text


def big_project():
    files = {f"part_{n}.py": functions(75, f"part_{n}") for n in range(8)}
    repository(files | {"measure.sh": "cat *.py | wc -c"})
    assert sum(map(len, files.values())) > 50_000


def coder(body):
    schema = json.dumps(body.get("response_format"))
    if schema != "null":
        ids = [int(number) for number in re.findall(r'"enum": \[(\d+)', schema)]
        return json.dumps({"ideas": [f"Shorten part_1.py, in way {body['seed']}."], "ids": ids})
    return f"new_{body['seed']}.py\n{fenced(functions(10))}"


@pytest.mark.slow
@pytest.mark.parametrize(("budget", "share"), [(25_000, 0.6), (50_000, 0.8), (120_000, 0.8)])
def test_improve_uses_its_tokens(budget, share, serve):
    server = serve(coder)
    big_project()
    flags = *server.flags, "--budget-tokens", budget
    ended = result(*improving(*flags, agent=None, nodes=None, direction="--minimize"), code=1)
    assert share * budget <= sum(map(sum, server.served)) <= budget
    assert any(node.score for node in tree_of(ended).nodes[1:])


def test_solve_uses_its_tokens(serve):
    server = serve(lambda body: wrong(body).replace("def ", functions(90) + "\n\ndef ", 1))
    flags = "--strategy", "adaptive", "--budget-tokens", 50_000, "--workers", 4
    cli(*solving(server, tests=ASSERTS * 100)[:-2], *flags, code=1)
    assert 40_000 <= sum(map(sum, server.served)) <= 50_000


@pytest.mark.slow
def test_prompts_grow_with_the_context(serve):
    server, sizes = serve(coder), []
    without_tools = {"id": "scripted", "context_length": 10**6, "supported_parameters": []}
    server.routes["/v1/models"] = {"data": [without_tools]}
    big_project()
    for context in (4096, 200_000):
        cli(*improving(*server.flags, "--context", context, agent=None), code=None)
        sizes.append(max(map(tokens, server.prompts)))
    assert sizes[0] < 3000 < 16_000 < sizes[1]


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "little"), [("--budget-tokens", 3000), ("--budget-usd", 0.002)])
def test_a_run_that_affords_no_call_says_what_it_needs(flag, little, serve):
    server = serve(RIGHT)
    write({"start.py": functions(50)})
    said = cli(*solving(server, "--start", "start.py", flag, little), code=1).stderr
    needed = re.search(r"too small for one call, which needs ([\d,.]+\d)", said)[1].replace(",", "")
    assert server.requests == []
    cli("resume", flag, needed)


@pytest.mark.parametrize("software", ["vllm", "llamacpp"])
def test_a_servers_counter_lets_a_repair_be_afforded(software, serve):
    server, start = serve(RIGHT), functions(130)
    assert len(start) > 10_000
    server.routes["/tokenize"] = lambda body: {"count": tokens(prompt_of(body))}
    if software == "llamacpp":
        server.routes["/apply-template"] = lambda body: {"prompt": prompt_of(body)}
        server.routes["/tokenize"] = lambda body: {"tokens": [1] * tokens(body.get("content", ""))}
    write({"start.py": start})
    cli(*solving(server, "--start", "start.py", "--budget-tokens", 10_000))
    assert server.served[0][0] + server.requests[0]["max_tokens"] <= 10_000


@pytest.mark.parametrize(
    "refusal",
    [
        error(429, "Request too large for m on tokens per min (TPM): Limit 8000, Requested 29100."),
        error(402, "You requested up to 29096 tokens, but can only afford 8000."),
        error(
            400, "max_tokens: 29096 > 8000, which is the maximum allowed number of output tokens"
        ),
    ],
)
def test_a_reply_limit_beyond_the_account_or_the_model_is_lowered(refusal, serve):
    server = serve(lambda body: refusal if body["max_tokens"] > 8000 else "ok")
    assert Model("m", server.url).ask("hi") == "ok"
    assert server.requests[-1]["max_tokens"] > 4000


def test_a_file_that_was_shown_in_part_is_not_replaced_whole(serve):
    server = serve("long.txt\n```\nonly this\n```")
    repository({"long.txt": "a line of the file\n" * 400, "measure.sh": "wc -l < long.txt"})
    flags = *server.flags, *no_debugging(), "--context", 4096
    ended = result(*improving(*flags, agent=None, direction="--minimize"), code=1)
    assert "Only parts of long.txt were shown" in tree_of(ended)[1].error


def test_a_goal_that_cannot_fit_is_refused(serve):
    big_project()
    server = serve(narrow("new", "ok"))
    said = cli(*improving(*server.flags, agent=None), "--goal", "Go. " * 9000, code=2)
    assert "context of 4,096 tokens" in said.stderr
