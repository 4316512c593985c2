"""Recognise the verbs with which people describe a change to code, and change their tense."""

import re

_REGULAR = """
accept add adjust align allocate allow append apply avoid batch bound buffer bump bypass cache call
catch change check clamp clarify clean clear close collapse combine compare compile compute convert
copy correct count cover create decode decrease deduplicate default defer define delete deprecate
detect disable document eliminate emit enable encode enforce ensure escape exclude expand expose
extend extract filter fix flatten flip fold format fuse guard handle hoist honor honour ignore
implement import improve include increase index initialise initialize inline insert introduce
invert iterate limit load lower memoise memoize mend merge migrate modify move negate normalise
normalize optimise optimize parallelise parallelize parse pass patch preallocate precompile
precompute prefer preserve prevent prune raise reduce refactor reject release remove rename reorder
repair replace report require resolve respect restore restrict retry return reuse reverse revert
round simplify skip sort stop store stream strip support swap switch test track treat trim drop
tweak unroll update upgrade use validate vectorise vectorize wrap
"""
_IRREGULAR = {
    "build": "built", "catch": "caught", "cut": "cut", "give": "gave", "keep": "kept",
    "let": "let", "make": "made", "put": "put", "read": "read", "rebuild": "rebuilt",
    "reset": "reset", "rewrite": "rewrote", "send": "sent", "set": "set", "speed": "sped",
    "spell": "spelt", "split": "split", "take": "took", "teach": "taught", "throw": "threw",
    "write": "wrote",
}  # fmt: skip
_DOUBLING = "defer drop emit flip format prefer skip stop strip swap trim wrap"
_FIRST = re.compile(r"^[A-Za-z]+(?= )")
# A later verb of the same sentence. Only its past tense is surely no noun.
_LATER = re.compile(r"(?:(?<= and )|(?<= then )|(?<=, )|(?<=; ))[a-z]+(?= )")


def _past(verb: str) -> str:
    stem = verb + verb[-1] if verb in _DOUBLING.split() else re.sub(r"(?<=[^aeo])y$", "i", verb)
    return f"{stem.removesuffix('e')}ed"


def _third_person(verb: str) -> str:
    return re.sub(r"(?<=[^aeo])y$", "ie", verb) + ("es" if re.search(r"(x|s|ch)$", verb) else "s")


_PAST = {verb: _past(verb) for verb in _REGULAR.split()} | _IRREGULAR
_PLAIN = {form: verb for verb, past in _PAST.items() for form in (verb, past, _third_person(verb))}
_AS_NOUN = re.compile(r"\w+ (?:now|is|are|was|were|has|have|had|no longer|still|pass|passes|of) ")


def _first(sentence: str) -> str:
    found = _FIRST.match(sentence)
    return found[0].lower() if found and not _AS_NOUN.match(f"{sentence} ") else ""


def begins(sentence: str) -> bool:
    """Say whether a sentence begins with a verb of change, as "Fix" or "Removed"."""
    return _first(sentence) in _PLAIN


def is_past(sentence: str) -> bool:
    first = _first(sentence)
    return first != _PLAIN.get(first) and first == _PAST.get(_PLAIN.get(first, ""))


def in_tense(sentence: str, past: bool) -> str:
    """Put a sentence that begins with a verb of change in the past tense or in the imperative."""
    if not begins(sentence):
        return sentence
    verb = _PLAIN[_first(sentence)]
    if is_past(sentence) and not past:
        sentence = _LATER.sub(lambda w: _PLAIN[w[0]] if is_past(f"{w[0]} x") else w[0], sentence)
    return _FIRST.sub(_PAST[verb] if past else verb, sentence)
