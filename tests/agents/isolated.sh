#!/bin/sh
# Runs COMMAND in a fresh copy of examples/slow_project, in a network namespace that has only
# loopback, with dummy keys, and with the three vendors' addresses pointed at mock.py.
#   isolated.sh FOLDER MODE 'branchwise improve --agent claude --budget-nodes 1'
# FOLDER is made, and becomes the home. The mock logs its requests there, in wire.jsonl.
# It also listens on port 8766, which stands for any other server of the user's.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
url=http://127.0.0.1:8765
if [ -z "${INSIDE:-}" ]; then
  mkdir "$1" "$1/tmp" "$1/out"
  home=$(cd "$1" && pwd)
  [ "$(id -u)" = 0 ] && namespaces=-n || namespaces=-rn
  exec unshare $namespaces env -i INSIDE=1 HOME="$home" TMPDIR="$home/tmp" LANG=C.UTF-8 TZ=UTC \
    PATH="$PATH:/usr/sbin" PYTHONPATH="${PYTHONPATH:-}" CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 \
    ANTHROPIC_API_KEY=dummy-key-claude ANTHROPIC_BASE_URL=$url CODEX_API_KEY=dummy-key-codex \
    GEMINI_API_KEY=dummy-key-gemini GOOGLE_GEMINI_BASE_URL=$url sh "$0" "$@"
fi
ip link set lo up
mkdir "$HOME/.codex" "$HOME/.gemini"
cat > "$HOME/.codex/config.toml" <<END
openai_base_url = "$url/v1"
chatgpt_base_url = "$url"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
END
cat > "$HOME/.gemini/settings.json" <<END
{"security": {"auth": {"selectedType": "gemini-api-key"}},
 "privacy": {"usageStatisticsEnabled": false}, "general": {"enableAutoUpdate": false}}
END
if [ "$2" != offline ]; then
  python3 "$here/mock.py" 8765 "$2" "$HOME/wire.jsonl" &
  mock=$!
  trap 'kill $mock' EXIT
  until [ -e "$HOME/wire.jsonl" ]; do kill -0 $mock; sleep 0.1; done
fi
cp -r "$here/../../examples/slow_project" "$HOME/project"
cd "$HOME/project"
git init -q && git add . && git -c user.name=Test -c user.email=test@localhost commit -qm start
sh -c "$3" </dev/null
