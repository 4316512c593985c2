"""Write the message of the commit that `apply` makes, from what its agents have said."""

import re
from collections.abc import Sequence

from branchwise.repo import summaries, verbs
from branchwise.repo.log_style import LogStyle, without_prefix

_MIN_WORDS = 3  # of a subject that is cut from a sentence
_BULLET = re.compile(r"^\s*(?:[#>*+-]+|\d+[.)]) +")
_SENTENCE_END = re.compile(r"(?<!\.\w)[.!:]?\n+|(?<!\.\w)[.!](?:\s+|$)")
_OPENING = re.compile(
    r"(?i)^(?:(?:done|ok|sure|summary|subject|changes?)[:,] +)?"
    r"(?:(?:I|we)(?: have|'ve)? |this (?:change|patch|commit|fix) )?"
)
_TRAILER = re.compile(r"(?i)[\w-]+-(?:by|id|checks):")
# A sentence of only these words would fit any change.
_GENERAL = """
a all already also am an and are as be been bug bugs change changed changes check checks code
complete completed correctly described did do done everything expected failing failure finished fix
fixed fixes green has have here i implemented in is issue it made my necessary now of ok pass passed
passes passing problem ran report reported requested resolved run should solved s successfully suite
summary sure task test tests that the there they this to verified was we what work works you your
"""
# Where a sentence can be cut, the better places first.
_CLAUSES = (
    re.compile(r"[,;:] | (?:[(—–-]|(?:so|by|because|since|which|instead of|rather than|and) )"),
    re.compile(r" (?:when|if|before|after|without|using|with|in|for|to|from|on|at|via) "),
)
_MENTION = re.compile(r"(`[^`]*`)|(?<![\w`])(@\w[\w/-]*(?:\.\w+)*)")


def message(
    style: LogStyle,
    changes: Sequence[str],
    by_diff: str,
    goal: str,
    paragraphs: Sequence[str],
) -> str:
    """Write a subject from the agents' `changes`, and a body of what that leaves unsaid.

    `by_diff` describes the change if they do not. The `paragraphs` end the message.
    """
    parts = [(_sentences(text, goal), share) for text, share in map(summaries.with_share, changes)]
    sentences, share = next((part for part in parts if part[0]), ([], ""))
    chosen = next(filter(verbs.begins, sentences), None) or next(iter(sentences), "")
    words, rest = _cut(style.worded(without_prefix(chosen)), style.room)
    if words:
        sentences[:] = [f"...{rest}"] * bool(rest) + [each for each in sentences if each != chosen]
    else:
        words = _cut(style.worded(by_diff), style.room)[0] or style.worded("Change the code")
    lead = _prose([*sentences, *[f"It brings {share}"] * bool(share)])
    others = [
        f"- {_prose(said).removesuffix('.')}" + (f" [{gain}]" if gain else "")
        for said, gain in parts
        if said and said is not sentences
    ]
    also = "\n".join(["Also:", *others]) if others else ""
    body = [lead, also, f"Goal: {goal}" if goal else "", *paragraphs]
    texts = [style.subject(words), *filter(None, body)]
    subject, *rest_of_it = (_MENTION.sub(lambda m: m[1] or f"`{m[2]}`", text) for text in texts)
    return "\n\n".join([subject, *map(summaries.wrapped, rest_of_it)]) + "\n"


def _sentences(summary: str, goal: str) -> list[str]:
    """Split a summary into the sentences that say something of their own about the change."""
    lines = summaries.without_code(summary).replace("**", "").split("\n")
    text = "\n".join(_BULLET.sub("\n", line).strip(" ") for line in lines)
    text = re.sub(r"(?<=[\w,])\n(?=[a-z])", " ", text)  # which was only wrapped
    found = (_OPENING.sub("", " ".join(each.split())) for each in _SENTENCE_END.split(text))
    return [
        sentence
        for sentence in dict.fromkeys(found)
        if {*_words(sentence)} - {*_GENERAL.split()}
        and _words(sentence) != _words(goal)
        and not _TRAILER.match(sentence)
    ]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d]\w*", text.lower())


def _prose(sentences: list[str]) -> str:
    capital = (s[0].upper() + s[1:] if re.match(r"[a-z]+ ", s) else s for s in sentences)
    return " ".join(each if each[-1] in ".?…" else f"{each}." for each in capital)


def _cut(sentence: str, room: int) -> tuple[str, str]:
    """Split a sentence after the last clause that fits. Nothing fits if the first part is empty."""
    if len(sentence) <= room:
        return sentence, ""
    for clause in _CLAUSES:
        for end in reversed([found.start() for found in clause.finditer(sentence[: room + 12])]):
            head = sentence[:end].rstrip(",;:")
            is_balanced = head.count("`") % 2 == 0 and head.count("(") == head.count(")")
            is_whole = is_balanced and not head.endswith(tuple("=+-*/<>|&"))  # not within code
            if len(head) <= room and len(head.split()) >= _MIN_WORDS and is_whole:
                return head, sentence[end:].lstrip(",;: —–-")
    return "", sentence
