#!/bin/sh
# Ask branchwise to measure the agent's files, and print the verdict. channel.py has the other end.
calls=@CALLS@ # empty if no experiment can be asked for

usage() {
  echo 'usage: branchwise-measure "what I changed"'
  echo 'Measures the files as they are, keeps or undoes the change, and prints the verdict.'
  echo 'That may take minutes. It exits with the status @STOP@ when it is time to stop.'
}

stop() {
  echo "$1"
  exit @STOP@
}

# Write a line to the pipe, which fails once branchwise has closed it. Opening the pipe for reading
# first keeps the other opening from blocking.
ring() {
  [ -p "$calls/bell" ] && (exec 3<>"$calls/bell" 4>"$calls/bell" 3<&- && echo "$1" >&4) 2>/dev/null
}

case $* in
  -h | --help) usage; exit 0 ;;
  *[![:space:]]*) ;;
  *) usage >&2; exit 2 ;;
esac
[ -n "$calls" ] || stop @AT_THE_END@

set -C # so that only one call gets each number
number=1
until { printf %s "$*" >"$calls/$number.summary"; } 2>/dev/null; do
  [ -e "$calls/$number.summary" ] || stop @GONE@
  number=$((number + 1))
done
ring $number || stop @GONE@

waits=0
until [ -f "$calls/$number.verdict" ]; do
  ring "" || [ -f "$calls/$number.verdict" ] || stop @GONE@
  waits=$((waits + 1))
  # Looking seldom leaves a timing alone. A shell tool may end a command that stays silent.
  [ $waits -lt 40 ] && command -p sleep 0.05 2>/dev/null || command -p sleep 1
  [ $((waits % 120)) -ne 0 ] || echo @WAITING@ >&2
done

{
  read -r status
  while IFS= read -r line; do printf '%s\n' "$line"; done
} <"$calls/$number.verdict" && { true >"$calls/$number.seen"; } 2>/dev/null
exit "$status"
