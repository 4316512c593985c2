"""What a confined agent gets of the user's logins and settings, and which hosts it may reach."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
from agents.mock import jwt
from support import until, write

from branchwise.agents.external.logins import aider, claude, codex, gemini, private_copy
from branchwise.agents.external.logins.base import Login
from branchwise.engine.errors import Outage

KEYS = {
    name: f"key-of-{name}-0123"
    for name in """ANTHROPIC_API_KEY ANTHROPIC_ADMIN_KEY CODEX_API_KEY GEMINI_API_KEY OPENAI_API_KEY
        DEEPSEEK_API_KEY AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY GITHUB_TOKEN""".split()  # noqa: SIM905
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("CODEX_HOME")
    for module in (claude, codex, gemini):
        monkeypatch.setattr(module, "_MANAGED", tmp_path / "managed")
    return home


def gathered(module, *more, given=None, **variables):
    user = {"PATH": f"{Path.home()}/bin:/usr/bin:/bin", "HOME": str(Path.home())} | variables
    login = Login(Path("/scratch"), given or {}, user)
    asyncio.run(module.gather(login, *more))
    return login


def everything(login):
    return json.dumps(login.variables) + b"".join(login.files.values()).decode()


def program(name, script):
    write({f"bin/{name}": f"#!/bin/sh\n{script}\n"}, Path.home())
    (Path.home() / "bin" / name).chmod(0o755)


def claude_token(name, seconds):
    oauth = {"accessToken": f"access-{name}-0123456789", "refreshToken": f"refresh-{name}"}
    oauth["expiresAt"] = (time.time() + seconds) * 1000
    return json.dumps({"claudeAiOauth": oauth, "mcpOAuth": {"server": "private"}})


@pytest.mark.parametrize(
    ("module", "more", "key", "host"),
    [
        (claude, (), "ANTHROPIC_API_KEY", "api.anthropic.com"),
        (codex, (), "CODEX_API_KEY", "api.openai.com"),
        (gemini, (), "GEMINI_API_KEY", "generativelanguage.googleapis.com"),
        (aider, ("deepseek/deepseek-chat", {}, False), "DEEPSEEK_API_KEY", "api.deepseek.com"),
        (aider, (None, {"model": "4o"}, False), "OPENAI_API_KEY", "api.openai.com"),
        (aider, (None, {}, False), "ANTHROPIC_API_KEY", "api.anthropic.com"),
    ],
)
def test_each_gets_its_own_key_and_host_alone(module, more, key, host):
    login = gathered(module, *more, **KEYS)
    assert [name for name, value in KEYS.items() if value in everything(login)] == [key]
    assert (login.keys, login.secrets, login.hosts) == ([key], {KEYS[key]}, [f"{host}:443"])


def test_a_key_that_the_user_passes_on_reaches_the_shell_too():
    login = gathered(claude, given={"ANTHROPIC_API_KEY": "given"}, **KEYS)
    assert (login.variables["ANTHROPIC_API_KEY"], login.keys) == ("given", [])


def test_claudes_settings_come_without_hooks_servers_and_projects(home):
    env = {"ANTHROPIC_BASE_URL": "http://localhost:4000/a", "ANTHROPIC_MODEL": "big"}
    settings = {"model": "opus", "hooks": {"Stop": "private"}, "otelHeadersHelper": "private"}
    settings["env"] = env | {"SLACK_TOKEN": "private", "ANTHROPIC_AUTH_TOKEN": "own"}
    state = {"userID": "u", "projects": {"private": {}}, "mcpServers": {"a": "private"}}
    files = {"settings.json": json.dumps(settings), ".claude.json": json.dumps(state)}
    files |= {"CLAUDE.md": "Be brief.", "projects/a.jsonl": "private"}
    write(files | {".credentials.json": claude_token("private", 9000)}, home / "moved")
    login = gathered(claude, CLAUDE_CONFIG_DIR=str(home / "moved"))
    assert "private" not in everything(login)
    assert (login.hosts, login.subscription) == (["localhost:4000"], None)
    assert login.variables.items() >= (env | {"ANTHROPIC_AUTH_TOKEN": "own"}).items()
    assert login.files == {
        ".branchwise-agent/settings.json": b'{"model": "opus"}',
        ".branchwise-agent/.claude.json": b'{"userID": "u"}',
        ".branchwise-agent/CLAUDE.md": b"Be brief.",
    }


def test_a_key_helper_runs_outside(home):
    write({".claude/settings.json": '{"apiKeyHelper": "cat ~/key"}', "key": "helped\n"}, home)
    login = gathered(claude)
    assert login.files[".branchwise-agent/key"] == b"helped"
    assert json.loads(login.files[".branchwise-agent/settings.json"]) == {
        "apiKeyHelper": "cat /scratch/.branchwise-agent/key"
    }


def test_on_macos_claudes_token_is_read_from_the_keychain(monkeypatch):
    monkeypatch.setattr(claude, "sys", type("sys", (), {"platform": "darwin"}))
    asked = "find-generic-password -a me -s Claude Code-credentials -w"
    program("security", f"test \"$*\" = '{asked}' && echo '{claude_token('a', 9000)}'")
    content = asyncio.run(gathered(claude, USER="me").subscription.current())
    assert content["claudeAiOauth"]["accessToken"] == "access-a-0123456789"
    assert "refresh-a" not in json.dumps(content)


def test_bedrock_gets_one_profile(home):
    credentials = "[default]\naws_access_key_id = private\n[work]\naws_access_key_id = id\n"
    config = "[profile work]\nregion = eu-west-1\n[profile sso]\nsso_session = a\n"
    write({".aws/credentials": credentials, ".aws/config": config}, home)
    program("aws", """test "$4" = sso && echo '{"AccessKeyId": "exported"}'""")
    work, sso = (
        gathered(claude, CLAUDE_CODE_USE_BEDROCK="1", AWS_PROFILE=name, ANTHROPIC_API_KEY="private")
        for name in ("work", "sso")
    )
    assert [each.variables["AWS_ACCESS_KEY_ID"] for each in (work, sso)] == ["id", "exported"]
    assert "private" not in everything(work)
    assert "bedrock-runtime.eu-west-1.amazonaws.com:443" in work.hosts
    assert all("eu-west-1" in host for host in work.hosts)


@pytest.mark.parametrize(
    ("module", "switch"),
    [(claude, "CLAUDE_CODE_USE_VERTEX"), (gemini, "GOOGLE_GENAI_USE_VERTEXAI")],
)
def test_googles_credentials_come_only_with_vertex(module, switch, home):
    write({".config/gcloud/application_default_credentials.json": '{"type": "of google"}'}, home)
    login = gathered(module, CLOUD_ML_REGION="europe-west1", **{switch: "true"})
    assert "of google" in everything(login)
    assert {"europe-west1-aiplatform.googleapis.com:443", "oauth2.googleapis.com:443"} < {
        *login.hosts
    }
    assert "of google" not in everything(gathered(module))


def test_codex_gets_only_the_provider_that_it_uses(home):
    config = """
        model = 'é "x"'
        profile = "work"
        notify = ["private"]
        model_instructions_file = "notes.md"
        profiles.work.model_provider = "own"
        mcp_servers.a.env.TOKEN = "private"
        projects.private.trust_level = "trusted"
        model_providers.other = { base_url = "https://private.invalid", env_key = "GITHUB_TOKEN" }
        model_providers.own = { base_url = "https://a.invalid:8443/v1", env_key = "GATEWAY" }
    """
    write(
        {"config.toml": config, ".env": "export GATEWAY='k' # a", "auth.json": "{}"},
        home / ".codex",
    )
    login = gathered(codex, **KEYS)
    assert (login.hosts, login.keys, login.variables["GATEWAY"]) == (
        ["a.invalid:8443"],
        ["GATEWAY"],
        "k",
    )
    assert tomllib.loads(login.files[".branchwise-agent/config.toml"].decode()) == {
        "model": 'é "x"',
        "model_provider": "own",
        "model_providers": {"own": {"base_url": "https://a.invalid:8443/v1", "env_key": "GATEWAY"}},
        "model_instructions_file": f"{home}/.codex/notes.md",
        "cli_auth_credentials_store": "file",
    }


def test_codexs_plan_comes_without_its_refresh_token(home):
    tokens = {"access_token": jwt("a", 4e9), "refresh_token": "private"}
    write({".codex/auth.json": json.dumps({"tokens": tokens})}, home)
    login = gathered(codex)
    assert asyncio.run(login.subscription.read()) == (
        {"tokens": tokens | {"refresh_token": ""}},
        4e9,
    )
    assert set(login.hosts) == {"chatgpt.com:443", "*.chatgpt.com:443"}


def test_geminis_google_account(home):
    settings = """{ // a comment
        "security": {"auth": {"selectedType": "oauth-personal"}}, /* another */
        "mcpServers": {"a": {"url": "https://private.invalid"}}, "hooks": {"a": "private"}}"""
    files = {"settings.json": settings, "oauth_creds.json": '{"refresh_token": "own-0123456789"}'}
    write(files | {".env": "GOOGLE_CLOUD_PROJECT=p\nOTHER=private"}, home / "moved/.gemini")
    login = gathered(gemini, GEMINI_CLI_HOME=str(home / "moved"), GEMINI_API_KEY="private")
    assert login.hosts == ["oauth2.googleapis.com:443", "cloudcode-pa.googleapis.com:443"]
    assert (login.secrets, login.variables["GOOGLE_CLOUD_PROJECT"]) == ({"own-0123456789"}, "p")
    assert "private" not in everything(login)


def test_aiders_settings_name_its_models_and_keys(home):
    config = "model: fast\nalias: ['fast:groq/llama']\nweak-model: ollama_chat/small\n"
    config += "api-key: [groq=own, xai=private]\nopenai-api-key: private\n"
    write({aider.CONFIG: config, ".env": "OLLAMA_API_BASE=http://[::1]:1\nDB_PASS=private"}, home)
    login = gathered(aider, None, {}, False)
    assert sorted(login.hosts) == ["[::1]:1", "api.groq.com:443"]
    assert login.variables == {"GROQ_API_KEY": "own", "OLLAMA_API_BASE": "http://[::1]:1"}
    assert "private" not in everything(login)


@pytest.mark.parametrize(
    ("module", "path", "text", "words"),
    [
        (claude, ".claude/settings.json", "{", "settings.json for the agent: its syntax"),
        (
            claude,
            ".claude/settings.json",
            '{"env": {"ANTHROPIC_BASE_URL": "a b"}}',
            "not an address",
        ),
        (codex, ".codex/config.toml", "a = ", "config.toml for the agent"),
        (codex, ".codex/config.toml", "cli_auth_credentials_store = 'keyring'", "codex login"),
    ],
)
def test_settings_that_cannot_work_are_named(module, path, text, words, home):
    write({path: text}, home)
    with pytest.raises(Outage, match=words):
        gathered(module)


def test_workers_renew_a_login_in_turn_and_only_the_makers_program_writes_it(home):
    """Like the real one, this program renews a token only if that is due."""
    write({".claude/.credentials.json": claude_token("old", 60)}, home)
    renew = f"echo >> ~/renewals; sleep .1; echo '{claude_token('new', 9000)}' > .credentials.json"
    program("claude", f"cd ~/.claude; if grep -q refresh-old .credentials.json; then {renew}; fi")
    logins = [gathered(claude) for _ in range(3)]

    async def main():
        return await asyncio.gather(*(login.subscription.current() for login in logins))

    for content in map(json.dumps, asyncio.run(main())):
        assert "access-new" in content
        assert "refresh-" not in content
    assert (home / "renewals").read_text() == "\n"


def test_a_renewal_outlasts_a_kill(home):
    write({".claude/.credentials.json": claude_token("old", 60)}, home)
    program(
        "claude",
        "cd; touch begun; timeout 60 sh -c 'until [ -e killed ]; do sleep .01; done'; touch stored",
    )
    script = """if True:
        import asyncio, pathlib
        from branchwise.agents.external.logins import base, claude
        asyncio.run(claude.gather(login := base.Login(pathlib.Path())))
        asyncio.run(login.subscription.current())"""
    env = {
        "HOME": str(home),
        "PATH": f"{home}/bin:/usr/bin:/bin",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    with subprocess.Popen([sys.executable, "-c", script], env=env, start_new_session=True) as run:
        until((home / "begun").exists)
        os.killpg(run.pid, signal.SIGKILL)
    (home / "killed").touch()
    assert until((home / "stored").exists)


def test_a_running_agent_gets_a_new_token_and_no_link_is_followed(home, tmp_path, monkeypatch):
    monkeypatch.setattr(private_copy, "_POLL_SECONDS", 0.01)
    write({".claude/.credentials.json": claude_token("old", 9000)}, home)
    write({"scratch/cache": "", "outside/file": ""}, tmp_path)
    login, copy = gathered(claude), tmp_path / "scratch/.branchwise-agent"

    async def main():
        async with private_copy.installed(login, tmp_path / "scratch"):
            moved = copy.rename(tmp_path / "moved")
            copy.symlink_to(tmp_path / "outside")
            write({".claude/.credentials.json": claude_token("new", 9000)}, home)
            while "access-new" not in (moved / ".credentials.json").read_text():
                await asyncio.sleep(0.01)

    asyncio.run(main())
    assert (os.listdir(tmp_path / "scratch"), os.listdir(tmp_path / "outside")) == (
        ["cache"],
        ["file"],
    )
    assert login.secrets == {"access-old-0123456789", "access-new-0123456789"}
