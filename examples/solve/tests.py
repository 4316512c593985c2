from solution import run_lengths

assert run_lengths("aaabcc") == [("a", 3), ("b", 1), ("c", 2)]
assert run_lengths("abba") == [("a", 1), ("b", 2), ("a", 1)]
assert run_lengths("x") == [("x", 1)]
assert run_lengths("") == []
