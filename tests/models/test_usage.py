"""Check that every vendor's usage object is read into the same terms."""

import pytest

from branchwise.models.protocols.usage import ReportedUsage, parse_usage

DETAILS = {"cached_tokens": 60, "cache_write_tokens": 30}
ANTHROPIC_CACHE = {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": DETAILS},
        {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 120} | ANTHROPIC_CACHE,
        {"input_tokens": 100, "output_tokens": 20, "input_tokens_details": DETAILS},
        {"input_tokens": 10, "output_tokens": 20} | ANTHROPIC_CACHE,
    ],
)
def test_input_includes_the_cache_and_output_includes_reasoning(usage):
    assert parse_usage(usage) == ReportedUsage(100, 20, 60, 30)


def test_gemini_counts_tool_prompts_and_thoughts_apart():
    usage = {"promptTokenCount": 90, "toolUsePromptTokenCount": 10, "cachedContentTokenCount": 60}
    usage |= {"candidatesTokenCount": 5, "thoughtsTokenCount": 15}
    assert parse_usage(usage) == ReportedUsage(100, 20, 60, reasoning_tokens=15)


@pytest.mark.parametrize("usage", [None, "x", {}, {"prompt_tokens": -1, "completion_tokens": []}])
def test_a_missing_count_is_unknown_and_not_zero(usage):
    assert parse_usage(usage) == ReportedUsage(None, None)
