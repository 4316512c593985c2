"""Log Claude Code and Codex in to subscriptions of the mock's, whose tokens end in SECONDS.

subscribe.py SECONDS

It also makes the certificates with which the mock, as a proxy, answers for the vendors' hosts.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from mock import jwt  # noqa: UP026

HOSTS = ("api.anthropic.com", "platform.claude.com", "auth.openai.com", "chatgpt.com")


def certify(name, *options):
    new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
    subprocess.run(["openssl", *new, *files, *options], cwd=home, check=True, capture_output=True)


home, expires = Path.home(), time.time() + float(sys.argv[1])
token, refresh = jwt("first", expires), "dummy-key-refresh-1"
claude = {"accessToken": token, "refreshToken": refresh, "expiresAt": int(expires * 1000)}
claude |= {"scopes": ["user:inference", "user:profile"], "subscriptionType": "max"}
codex = {"id_token": token, "access_token": token, "refresh_token": refresh, "account_id": "a"}
(home / ".claude").mkdir(exist_ok=True)
(home / ".claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": claude}))
(home / ".codex/auth.json").write_text(
    json.dumps({"auth_mode": "chatgpt", "tokens": codex, "last_refresh": "2026-01-01T00:00:00Z"})
)
certify("ca")
names = f"subjectAltName={','.join(f'DNS:{host}' for host in HOSTS)}"
signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
certify("mock", *signed, "-addext", names)
(home / "mock.pem").write_text((home / "mock.key").read_text() + (home / "mock.crt").read_text())
