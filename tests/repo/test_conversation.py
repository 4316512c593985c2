"""When the built-in agent's conversation goes on, ends, and survives a reply that is garbled."""

import json

import pytest
from scripted import Calls, Raw, answers_in, calling, error, streamed, talking
from solve.patch.calc import solving, value
from support import cli, in_turn, result, tree_of

from branchwise.agents import progress, text_calls
from branchwise.agents.progress import MAX_IDLE, Progress
from branchwise.agents.transcript import Transcript
from branchwise.engine.budget import NOTHING, Budget, Ledger, Usage
from branchwise.models.request import Message, Request, prompted

LONG = "".join(f"def f{n}():\n    return {n}\n" for n in range(5000))
RAISE = calling("write", path="value.txt", text="11\n")
WHOLE_FILE = "value.txt\n```\n11\n```"


def solved_with(server, *flags, code=0):
    return result(*solving(*server.flags, *flags, agent=None), code=code)


@pytest.mark.slow
def test_a_conversation_that_makes_progress_goes_on(serve):
    value(**{"long.py": LONG})
    reads = [calling("read", path="long.py", start=n, end=n + 3) for n in range(1, 61)]
    server = serve(talking(*reads, RAISE, "Done."))
    assert solved_with(server)["usage"]["calls"] == 62


@pytest.mark.slow
def test_one_that_repeats_itself_is_warned_and_then_judged(serve):
    value()
    server = serve(talking(RAISE, calling("run", command="date +%N")))
    assert solved_with(server)["usage"]["calls"] == 2 + MAX_IDLE
    assert "nothing new" in answers_in(server.requests[-1])[-1]


@pytest.mark.parametrize(
    ("budget", "spent", "is_over"),
    [
        (Budget(nodes=16), NOTHING, True),
        (Budget(usd=5), NOTHING, True),  # a free model would never use that up
        (Budget(usd=5), Usage(known_usd=1), False),
        (Budget(seconds=9999), NOTHING, False),
    ],
)
def test_replies_are_capped_only_where_no_budget_would_end_them(budget, spent, is_over):
    counter = Progress(Ledger(budget, 1, spent, 0, 0))
    for number in range(progress.MAX_REPLIES):
        assert not counter.why_over
        counter.add([{"id": "a", "name": "read", "arguments": str(number)}], ["text"], "tree")
    assert bool(counter.why_over) == is_over


def test_without_notes_a_summary_lists_the_calls_and_keeps_the_last_result():
    transcript = Transcript(Request(prompted("Goal.")), 9000)
    for name in "abc":
        call = {"id": name, "name": "read", "arguments": f'{{"path": "{name}.py"}}'}
        transcript.add(Message("assistant", "", [call]), Message("tool", name * 2000, [call]))
    transcript.start_again("")
    opening, notes, latest = transcript.request().messages
    assert (opening.text, "a.py" in notes.text, "b.py" in notes.text) == ("Goal.", True, True)
    assert ("c" * 2000 in latest.text, "b" * 2000 in transcript.text) == (True, False)


@pytest.mark.slow
def test_a_context_that_the_server_reveals_late_leads_to_a_summary(serve):
    value(**{"long.py": LONG})
    turns = iter([*(calling("read", path="long.py", start=n * 900) for n in range(6)), RAISE])

    def script(body):
        if len(json.dumps(body["messages"])) > 45_000:
            return error(400, "The request exceeds the available context size.")
        if body["messages"][-1]["role"] == "user" and body["messages"][-2:][0]["role"] == "tool":
            return error(400, "Unexpected role 'user' after role 'tool'")
        return (
            "My notes." if "Call no tool" in body["messages"][-1]["content"] else next(turns, "Ok.")
        )

    server = serve(script)
    assert solved_with(server)["status"] == "solved"
    assert server.requests[-1]["messages"][1]["content"] == "My notes."


@pytest.mark.parametrize(("first", "calls"), [("true", 1), ("false", 2)])
def test_finish_saves_the_last_reply_unless_a_call_before_it_failed(first, calls, serve):
    value()
    finish = ("finish", {"summary": "Raised the value."})
    server = serve(
        talking(Calls([*RAISE.calls, ("run", {"command": first}), finish]), Calls([finish]))
    )
    solved = solved_with(server)
    assert (solved["usage"]["calls"], tree_of(solved)[1].data["account"]) == (
        calls,
        "Raised the value.",
    )


def test_a_diff_in_the_summary_of_a_change_is_only_quoted(serve):
    value(**{"other.txt": "a\n"})
    summary = "I left this out:\n--- a/other.txt\n+++ b/other.txt\n@@ -1 +1 @@\n-a\n+b"
    server = serve(talking(Calls([*RAISE.calls, ("finish", {"summary": summary})])))
    assert "other.txt" not in solved_with(server)["best"]["patch"]


@pytest.mark.slow
def test_a_command_that_changes_the_files_each_time_makes_progress(serve):
    value(**{"value.txt": "0\n"})
    step = calling("run", command="echo $(($(cat value.txt) + 1)) > value.txt")
    assert solved_with(serve(talking(*[step] * 11, "Done.")))["usage"]["calls"] == 12


def test_results_that_a_summary_shortens_keep_their_errors():
    transcript, call = (
        Transcript(Request(prompted("Goal.")), 9000),
        {"name": "run", "arguments": ""},
    )
    output = "fine\n" * 2000 + "error: the needle\n" + "fine\n" * 2000
    transcript.add(Message("assistant", "", [call]), Message("tool", output, [call]))
    transcript.start_again("Notes.")
    assert ("error: the needle" in transcript.text, len(transcript.text) < 3500) == (True, True)


def test_grep_shows_a_definition_to_its_end_or_says_where_that_is(serve):
    short, long = (
        "def short(\n    a,\n):\n    b = a\n    return b\n",
        "def long():\n" + "    pass\n" * 40,
    )
    value(**{"code.py": f"{short}SKIPPED = 1\n\n\n\n{long}" + "x(short)\n" * 20})
    server = serve(talking(calling("grep", pattern="short|long"), RAISE, "Done."))
    solved_with(server)
    (found,) = answers_in(server.requests[1])
    assert ("return b" in found, "SKIPPED" in found) == (True, False)
    assert "[It goes on to line 50.]" in found


def test_finish_with_no_change_is_questioned_once(serve):
    value()
    server = serve(talking(calling("finish", summary=f"Raised.\n{WHOLE_FILE}")))
    assert solved_with(server)["usage"]["calls"] == 2
    assert "no file has changed" in answers_in(server.requests[1])[0]


def test_what_a_summary_removed_may_be_read_again_but_not_for_ever():
    counter, rounds = Progress(Ledger(Budget(), 1, NOTHING, 0, 0)), []
    for _ in range(3):
        for number in range(10):
            counter.add([{"id": "a", "name": "read", "arguments": str(number)}], ["text"], "tree")
        rounds.append(bool(counter.why_over))
        counter.forget()
    assert rounds == [False, False, True]


def test_commands_run_in_bash_and_output_that_fits_a_read_is_whole(serve):
    value()
    server = serve(talking(calling("run", command="echo {1..2000}"), RAISE, "Done."))
    solved_with(server)
    assert answers_in(server.requests[1])[0].split()[:2000] == list(map(str, range(1, 2001)))


GARBLED = {
    "ollama": error(500, "error parsing tool call: raw='{\"path\": max_tokens', err=invalid"),
    "ollama, quoting code": error(500, "error parsing tool call: raw='credit_balance -= 1'"),
    "in the stream": streamed(
        {"choices": [{"delta": {"reasoning": "Hm."}}]},
        {"error": {"message": "error parsing tool call: raw='{'", "type": "api_error"}},
    ),
    "groq": Raw(
        {"error": {"message": "Failed to call a function.", "code": "tool_use_failed"}}, 400
    ),
    "openrouter": streamed(
        {"choices": [{"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]}
    ),
    "no call after all": Raw({"choices": [{"message": {}, "finish_reason": "tool_calls"}]}),
    "broken text": '<tool_call>{"name": "write", "arguments": {"path": "value.txt</tool_call>',
}


@pytest.mark.parametrize("fault", GARBLED.values(), ids=GARBLED)
def test_after_a_garbled_reply_the_model_is_told_and_goes_on(fault, serve):
    value()
    server = serve(in_turn(fault, RAISE, "Done."))
    assert solved_with(server)["usage"]["calls"] == 3
    first, second, _ = server.requests
    assert "Nothing in your last reply was done" in second["messages"][-1]["content"]
    assert first["seed"] != second["seed"]


UNEXPLAINED = {
    "ollama, xml": error(500, "XML syntax error on line 3: element <function> closed by </p>"),
    "ollama, after reasoning": streamed({"choices": [{"delta": {"reasoning": "Hm."}}]}),
    "llama.cpp": error(500, "Failed to parse input: <x>credit balance does not support tools"),
    "a router": streamed({"error": {"code": 502, "message": "Provider returned error"}}),
}


@pytest.mark.parametrize("fault", UNEXPLAINED.values(), ids=UNEXPLAINED)
def test_an_error_that_a_seed_repeats_is_retried_with_another(fault, serve):
    value()
    script = talking(RAISE, "Done.")
    server = serve(lambda b: fault if b["seed"] == server.requests[0]["seed"] else script(b))
    assert solved_with(server)["nodes"] == 1
    assert server.requests[1]["messages"] == server.requests[0]["messages"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        GARBLED["ollama"],
        error(500, "Oops."),
        error(400, "Bad."),
        "(invoke-tool write value.txt 11)",
    ],
    ids=["known", "unknown 500", "unknown 400", "unknown text"],
)
def test_a_model_whose_calls_never_arrive_is_asked_for_edits(fault, serve):
    value()
    server = serve(lambda body: fault if "tools" in body else WHOLE_FILE)
    assert solved_with(server)["nodes"] == 1


@pytest.mark.slow
def test_a_server_that_fails_every_prompt_is_an_outage_and_a_resume_has_new_seeds(serve):
    value()
    server = serve(talking(RAISE, "Done."))
    working, server.script = server.script, lambda body: error(500, "Oops.")
    assert solved_with(server, "--retry-time", 2, code=3)["usage"]["calls"] == 0
    server.script = working
    cli("resume")
    seeds = [body["seed"] for body in server.requests if "tools" in body]
    assert len(set(seeds)) == len(seeds) > 4


def test_a_garbled_reply_without_tools_costs_its_attempt_alone(serve):
    value()
    server = serve(in_turn(GARBLED["ollama"], WHOLE_FILE))
    solved = result(*solving(*server.flags, "--context", 4096, agent=None, nodes=3))
    assert "error parsing tool call" in tree_of(solved)[1].error


def test_a_reply_that_is_cut_off_does_not_lose_the_conversation(serve):
    value()
    server = serve(in_turn(calling("read", path="value.txt"), "x" * 200_000, RAISE, "Done."))
    assert solved_with(server)["nodes"] == 1
    assert "Send less" in server.requests[2]["messages"][-1]["content"]


def test_calls_as_text_are_run_and_go_back_as_calls(serve):
    value()
    call = json.dumps({"name": "write", "arguments": RAISE.calls[0][1]})
    server = serve(
        in_turn(f"Raising it.\n<tool_call>{call}</tool_call>", Calls(RAISE.calls), "Ok.")
    )
    assert solved_with(server)["nodes"] == 1
    _, reply, answer = server.requests[1]["messages"]
    assert (reply["content"], answer["content"]) == ("Raising it.", "Wrote value.txt.")


def test_a_model_with_real_calls_only_quotes_one_that_has_no_markup(serve):
    value()
    server = serve(talking(RAISE, 'Callers can use:\ndelete(path="value.txt")'))
    assert solved_with(server)["usage"]["calls"] == 2


@pytest.mark.slow
def test_a_conversation_on_a_server_without_tools_resumes_as_a_conversation(serve):
    value()
    replies = ['read({"path": "value.txt"})', 'write({"path": "value.txt", "text": "11"})', "Ok."]
    script, refusal = talking(*replies), error(400, "This model does not support tools")
    server = serve(lambda body: refusal if "tools" in body else script(body))
    solved_with(server, "--budget-calls", 1, code=1)
    assert result("resume", "--budget-calls", 9)["usage"]["calls"] == 3


TOOLS = [
    {"name": name, "parameters": {"properties": dict.fromkeys(names.split())}}
    for name, names in {"read": "path start", "write": "path text", "run": "command"}.items()
]
TEXT = 'def f():\n    return run(command="<b>)</b>")'
GIVEN = json.dumps({"path": "a.py", "text": TEXT})
NAMED = f'{{"name": "write", "arguments": {GIVEN}}}'
FORMS = {
    "hermes": f"<tool_call>\n{NAMED}\n</tool_call>",
    "bare": NAMED,
    "fenced": f"I will write it:\n```json\n{NAMED}\n```",
    "llama": f'<|python_tag|>{{"type": "function", "name": "write", "parameters": {GIVEN}}}',
    "llama, tagged": f"<function=write>{GIVEN}</function>",
    "openai": json.dumps({"tool_calls": [{"function": {"name": "write", "arguments": GIVEN}}]}),
    "old mistral": f"[TOOL_CALLS] [{NAMED}]",
    "mistral": f"[TOOL_CALLS]write[CALL_ID]a1b2c3d4e[ARGS]{GIVEN}",
    "harmony": f"<|channel|>commentary to=functions.write <|constrain|>json<|message|>{GIVEN}",
    "kimi": f"<|tool_call_begin|>functions.write:0<|tool_call_argument_begin|>{GIVEN}",
    "deepseek": f"<|tool▁call▁begin|>function<|tool▁sep|>write\n```json\n{GIVEN}\n```\n<|end|>",
    "qwen": "<tool_call>\n<function=write>\n<parameter=path>\na.py\n</parameter>\n"
    f"<parameter=text>\n{TEXT}\n</parameter>\n</function>\n</tool_call>",
    "invoke": '<|DSML|invoke name="write">\n<|DSML|parameter name="path" string="true">a.py'
    f'</|DSML|parameter>\n<|DSML|parameter name="text">{TEXT}</|DSML|parameter>\n</|DSML|invoke>',
    "glm": "<tool_call>write\n<arg_key>path</arg_key>\n<arg_value>a.py</arg_value>\n"
    f"<arg_key>text</arg_key><arg_value>{TEXT}</arg_value>\n</tool_call>",
    "elements": f"<write>\n<path>a.py</path>\n<text>{TEXT}</text>\n</write>",
    "python": f"<|tool_call_start|>[write(path='a.py', text={TEXT!r})]<|tool_call_end|>",
    "gemma": f'<|tool_call>call:write{{path:<|"|>a.py<|"|>,text:<|"|>{TEXT}<|"|>}}<tool_call|>',
    "tool code": f"```tool_code\nwrite(path='a.py', text={TEXT!r})\n```",
    "react": f"Action: write\nAction Input: {GIVEN}",
    "gemini": f"print(default_api.write(path='a.py', text={TEXT!r}))",
    "action": f'{{"action": "write", "action_input": {GIVEN}}}',
    "apertus": f'<|tools_prefix|>[{{"write": {GIVEN}}}]<|tools_suffix|>',
    "our own": f"write({GIVEN})",
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_of_a_call_is_read(form):
    calls = text_calls.find(f"{form}\n{form.replace('a.py', 'b.py')}", TOOLS, False)
    assert [(call.name, call.arguments) for call in calls] == [
        ("write", {"path": path, "text": TEXT}) for path in ("a.py", "b.py")
    ]


@pytest.mark.parametrize(
    "text",
    [
        "I made `run(command='x')` and `<tool_call>` work.",
        f"```python\nwrite(path='a.py', text='')\nCALL = {NAMED}\n```",
        f"calls.json\n```json\n{NAMED}\n```",
        "a.py\n<<<<<<< SEARCH\nrun(command='a')\n=======\n<tool_call>\n>>>>>>> REPLACE",
        "When n < 0 the function returned <function add at 0x7f>, and no Vec<ToolCall>.",
        "Call it so:\n```\nrun(command='rm -r data')\n```\nor\n\n    run(command='ls')",
        'Here is the new tasks.json:\n```json\n{"name": "run", "command": "rm -r build"}\n```',
        "run the tests, and read (path) again.",
        '{"name": "write", "version": "1.0"}',
        "read 1" + "1" * 100_000 + "\n" * 100_000 + "{'" * 100_000,
    ],
    ids=lambda text: text[:20],
)
def test_code_that_only_looks_like_a_call_is_none(text):
    assert (text_calls.find(text, TOOLS, False), text_calls.has_markup(text)) == ([], False)
