# Turn the events of `go test -json` back into its usual output. Unless it was run with -v, that
# has only the tests that failed.

function field(name,    text, result, at, escape) {
  if (!match($0, "[{,]\"" name "\":\"([^\"\\\\]|\\\\.)*\"")) return ""
  text = substr($0, RSTART + length(name) + 5, RLENGTH - length(name) - 6)
  while ((at = index(text, "\\"))) {
    escape = substr(text, at + 1, substr(text, at + 1, 1) == "u" ? 5 : 1)
    result = result substr(text, 1, at - 1) (escape in decoded ? decoded[escape] : escape)
    text = substr(text, at + 1 + length(escape))
  }
  return result text
}

BEGIN {
  decoded["n"] = "\n"; decoded["t"] = "\t"; decoded["r"] = "\r"; decoded["u001b"] = "\033"
  decoded["u003c"] = "<"; decoded["u003e"] = ">"; decoded["u0026"] = "&"
}

!/^[{]/ { print; next }

{
  action = field("Action"); test = field("Test"); package = field("Package"); text = field("Output")
  if (!is_quiet) printf "%s", text
  else if (test == "") {
    # A test that never ended has crashed or run out of time.
    for (key in held) if (index(key, package " ") == 1) { printf "%s", held[key]; delete held[key] }
    printf "%s", text
  }
  else if (action == "fail") { printf "%s", held[package " " test]; delete held[package " " test] }
  else if (action == "pass" || action == "skip") delete held[package " " test]
  else if (text ~ /^ *--- FAIL/) held[package " " test] = text held[package " " test]
  else if (text !~ /^=== /) held[package " " test] = held[package " " test] text
}
