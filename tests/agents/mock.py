"""The Anthropic, OpenAI Responses and Gemini APIs, as far as the makers' agents need them.

    mock.py PORT MODE LOG

Its model makes one edit to orders.py, runs the commands that the prompt offers, and stops. MODE is
`ok`, `idle`, `hang`, `skill`, `measure`, a key of errors.json, or `brief`: a quota that is soon
back. With `measure`, the model has its edit measured, and then another that breaks the tests.
With `@2`, the trouble begins after two tool calls. If there is a file probe.sh beside LOG, the
model runs that too. With `team-` before MODE, the model also has a sub-agent, which has one of its
own where the program allows that. Each request that is answered adds a line to `bill` beside LOG.
If the prompt asks for a test command, the model only writes one, with its tool for files.
As a reviewer it does nothing.

It also renews subscriptions' tokens. As a proxy, it answers for every host itself, with the
certificate in mock.pem beside LOG. It notes hosts and tokens in access.log there, and also any
connection to PORT + 1.
"""

import base64
import functools
import itertools
import json
import re
import ssl
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ERRORS = json.loads(Path(__file__).with_name("errors.json").read_text())  # [status, headers, body]
OLD = """\
    seen = []
    for item in ids:
        if item not in seen:
            seen.append(item)
    return sorted(seen)
"""
NEW = "    return sorted(set(ids))\n"
EDIT = {"file_path": "orders.py", "old_string": OLD, "new_string": NEW}
REMOVED = "".join(f"-{line}\n" for line in OLD.splitlines())
PATCH = f"*** Begin Patch\n*** Update File: orders.py\n@@\n{REMOVED}+{NEW}*** End Patch\n"
SKILL = "load the skill"
MEASURE = 'branchwise-measure "Use a set (and no list), as it\'s faster."'
BREAK = {"file_path": "orders.py", "old_string": NEW, "new_string": "    return []\n"}
BREAKING_PATCH = PATCH.replace(f"{REMOVED}+{NEW}", f"-{NEW}+{BREAK['new_string']}")
STILL_RUNNING = re.compile(r"Process running with session ID (\d+)")
LAST_WORDS = "Done. The /login route, and its 401 Unauthorized, are as they were."
RESULT = re.compile(r'"type": "(tool_result|function_call_output)"|"functionResponse"')
OFFER = re.compile(r'\\n\$ ((?:[^\\"]|\\[^n])+)')  # a line of the prompt, inside JSON
REPRO_FILE = re.compile(r"write it to the file (.+?) \(\$BRANCHWISE_REPRO_FILE")
TEST_COMMAND = "python3 -m unittest -k new"
ERRAND = re.compile(r"Help at depth (\d)")
CALL = re.compile(r'"type": "(tool_use|function_call)"|"functionCall"')
NUMBERS = itertools.count()


def position(messages):
    """How deep a sub-agent is asking, and how many tool calls it has made since it began."""
    depth = turn = 0
    for text in map(json.dumps, messages):
        errand = not (CALL.search(text) or RESULT.search(text)) and ERRAND.search(text)
        if errand and int(errand[1]) > depth:
            depth, turn = int(errand[1]), 0
        turn += len(RESULT.findall(text))
    return depth, turn


def with_team(steps, delegation, depth):
    """Delegate after the edit. A sub-agent runs the command, and the first one delegates too."""
    *edit, command = steps
    return [[*edit, *delegation, command], [command, *delegation], [command]][depth]


def repro_file(body):
    found = REPRO_FILE.search(json.dumps(body, ensure_ascii=False))
    return found and found[1]


def claude(body, turn, command, depth):
    steps = [("Read", {"file_path": "orders.py"}), ("Edit", EDIT), ("Bash", {"command": command})]
    if depth is not None:
        errand = {"description": "Help", "prompt": f"Help at depth {depth + 1}."}
        errand |= {"subagent_type": "general-purpose", "run_in_background": False}
        steps = with_team(steps, [("Agent", errand)], depth)
    if path := repro_file(body):
        steps = [("Write", {"file_path": path, "content": TEST_COMMAND})]
    if command == MEASURE:
        steps += [steps[0], ("Edit", BREAK), steps[-1]]
    if command == SKILL:
        steps = [("Skill", {"skill": "branchwise"})]
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORDS}
    stop, number = "end_turn", next(NUMBERS)
    if body.get("tools") and turn < len(steps):
        (name, arguments), stop = steps[turn], "tool_use"
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    usage = {"input_tokens": 1000, "output_tokens": 1}
    usage |= {"cache_creation_input_tokens": 200, "cache_read_input_tokens": 5000}
    message = {"id": f"m{number}", "type": "message", "role": "assistant", "model": body["model"]}
    return [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 100}},
        {"type": "message_stop"},
    ]


def codex(body, turn, command, depth):
    lines = [f"apply_patch <<'EOF'\n{PATCH}EOF", command]
    if path := repro_file(body):
        added = f"*** Begin Patch\n*** Add File: {path}\n+{TEST_COMMAND}\n*** End Patch\n"
        lines = [f"apply_patch <<'EOF'\n{added}EOF"]
    if command == MEASURE:
        lines += [f"apply_patch <<'EOF'\n{BREAKING_PATCH}EOF", command]
    login = {"login": command == MEASURE}
    steps = [({"name": "exec_command"}, {"cmd": line, **login}) for line in lines]
    turn -= sum(item.get("name") == "write_stdin" for item in body["input"])
    results = [item for item in body["input"] if item.get("type") == "function_call_output"]
    if running := STILL_RUNNING.search(json.dumps(results[-1:])):
        poll = {"session_id": int(running[1]), "chars": "", "yield_time_ms": 3_600_000}
        steps, turn = [({"name": "write_stdin"}, poll)], 0
    if depth is not None:  # A sub-agent starts from a copy of its parent's history.
        errand = {"task_name": "help", "message": f"Help at depth {depth + 1}."}
        spawn, wait = (
            {"namespace": "collaboration", "name": name} for name in ("spawn_agent", "wait_agent")
        )
        steps = with_team(steps, [(spawn, errand), (wait, {"timeout_ms": 120_000})], depth)
    steps = [] if command == SKILL else steps  # it adds a skill that the prompt names by itself
    content = [{"type": "output_text", "text": LAST_WORDS}]
    item = {"type": "message", "role": "assistant", "id": "m", "content": content}
    number = next(NUMBERS)
    if turn < len(steps):
        item = {"type": "function_call", "call_id": f"c{number}", **steps[turn][0]}
        item["arguments"] = json.dumps(steps[turn][1])
    usage = {"input_tokens": 6000, "input_tokens_details": {"cached_tokens": 5000}}
    usage |= {"output_tokens": 100, "output_tokens_details": {"reasoning_tokens": 40}}
    usage["total_tokens"] = 6100
    return [
        {"type": "response.created", "response": {"id": f"r{number}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"r{number}", "usage": usage}},
    ]


def gemini(body, turn, command, depth):
    steps = [("replace", EDIT | {"instruction": "Faster."})]
    steps.append(("run_shell_command", {"command": command}))
    if command == MEASURE:
        steps += [("replace", BREAK | {"instruction": "Faster still."}), steps[-1]]
    if depth is not None:  # Its sub-agents have none of their own, and end by a tool.
        errand = ("invoke_agent", {"agent_name": "generalist", "prompt": "Help at depth 1."})
        end = ("complete_task", {"result": {"response": LAST_WORDS}})
        steps = with_team(steps, [end if depth else errand], depth)
    if path := repro_file(body):
        steps = [("write_file", {"file_path": path, "content": TEST_COMMAND})]
    part = {"text": LAST_WORDS}
    if not body.get("tools"):  # it asks which model to use
        part = {"text": json.dumps({"complexity_reasoning": "Easy.", "complexity_score": 10})}
    elif turn < len(steps):
        part = {"functionCall": {"name": steps[turn][0], "args": steps[turn][1]}}
    usage = {"promptTokenCount": 6000, "cachedContentTokenCount": 5000}
    usage |= {"candidatesTokenCount": 60, "thoughtsTokenCount": 40, "totalTokenCount": 6100}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"candidates": [candidate], "usageMetadata": usage}]


@functools.cache
def end_of_the_brief_quota():
    return int(time.time()) + 8


def error(mode, api):
    soon, later = int(time.time()) + 7200, int(time.time()) + 200_000
    if mode == "brief" and time.time() < end_of_the_brief_quota():
        mode, soon = "quota", end_of_the_brief_quota()
    text = json.dumps(ERRORS.get(mode, {}).get(api))
    return json.loads(text.replace('"SOON"', str(soon)).replace('"LATER"', str(later)))


def jwt(name, expires):
    claims = {"name": name, "exp": int(expires), "email": "test@localhost"}
    claims["https://api.openai.com/auth"] = {"chatgpt_account_id": "a", "chatgpt_plan_type": "pro"}
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2ln"


def renewed_tokens():
    token = jwt("renewed", time.time() + 28_800)
    tokens = {"access_token": token, "id_token": token, "refresh_token": "dummy-key-refresh-2"}
    return tokens | {"expires_in": 28_800, "scope": "user:inference user:profile"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def send(self, status, text, headers):
        self.send_response(status)
        for name, value in {"content-type": "application/json", **headers}.items():
            self.send_header(name, str(value))
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        if self.path.endswith("/accounts/check"):
            routing = ("workspace_backend_origin", "account_routing_override")
            account = {"id": "a", "plan_type": "pro"} | dict.fromkeys(routing, "NO_CONSTRAINT")
            return self.send(200, json.dumps({"accounts": [account]}), {})
        self.send(426 if self.headers.get("upgrade") else 404, "", {})

    do_HEAD = do_GET

    def note(self, line, file="access.log"):
        with open(Path(self.server.log).with_name(file), "a") as log:
            log.write(f"{line}\n")

    def do_CONNECT(self):
        self.note(f"host {self.path}")
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(Path(self.server.log).with_name("mock.pem"))
        with suppress(OSError), context.wrap_socket(self.connection, server_side=True) as inner:
            Handler(inner, self.client_address, self.server)
        self.close_connection = True

    def do_POST(self):
        content = self.rfile.read(int(self.headers["content-length"]))
        if self.path.endswith("/oauth/token"):
            self.note(f"renewal {re.search(r'dummy-key-refresh-.', content.decode())[0]}")
            time.sleep(2)  # A program that does not wait for the answer loses the login.
            self.server.tokens = renewed_tokens()
            return self.send(200, json.dumps(self.server.tokens), {})
        if not re.search("/messages|/responses|:\\w*[gG]enerateContent|:countTokens", self.path):
            return self.send(404, "", {})
        self.note(f"authorization {self.headers.get('authorization')}")
        body = json.loads(content)
        with open(self.server.log, "a") as log:
            log.write(f"{json.dumps(body)}\n")
        api = claude if "/messages" in self.path else codex if "/responses" in self.path else gemini
        messages = body.get("messages") or body.get("input") or body.get("contents") or []
        conversation, (depth, turn) = json.dumps(messages), position(messages)
        mode, _, after = self.server.mode.removeprefix("team-").partition("@")
        mode = mode if turn >= int(after or 0) and not depth else "ok"
        if self.server.tokens.get("access_token", "") not in self.headers.get("authorization", ""):
            return self.send(401, json.dumps(error("auth", api.__name__)[2]), {})
        if refusal := error(mode, api.__name__):
            status, headers, answer = refusal
            return self.send(status, json.dumps(answer), headers)
        if mode == "hang":
            self.note("hang")
            time.sleep(600)
        offers = [json.loads(f'"{line}"') for line in OFFER.findall(conversation)]
        command = " && ".join(offers) or "python3 -m unittest"
        if (probe := Path(self.server.log).with_name("probe.sh")).exists():
            command += f"\n{probe.read_text()}"
        command = {"skill": SKILL, "measure": MEASURE}.get(mode, command)
        has_team = self.server.mode.startswith("team-")
        is_idle = mode == "idle" or "You are reviewing a change" in conversation
        events = api(body, 9 if is_idle else turn, command, depth if has_team else None)
        self.note(f"depth {depth}", "bill")
        if ":generateContent" in self.path:
            return self.send(200, json.dumps(events[0]), {})
        stream = ""
        for event in events:
            stream += f"event: {event['type']}\n" if "type" in event else ""
            stream += f"data: {json.dumps(event)}\n\n"
        self.send(200, stream, {"content-type": "text/event-stream"})


class Other(Handler):
    def handle(self):
        self.note("other")
        super().handle()


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    server.mode, server.log = sys.argv[2:]
    server.tokens = {}
    other = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) + 1), Other)
    other.log = server.log
    threading.Thread(target=other.serve_forever, daemon=True).start()
    Path(server.log).touch()
    server.serve_forever()
