import pytest
from scripted import prompt_of
from support import CRITIQUE, RIGHT, wrong

from branchwise import InputError, Outage, lats


def test_the_settings_shape_the_search(serve, monkeypatch):
    server = serve(lambda body: CRITIQUE if "Review this" in prompt_of(body) else wrong(body))
    monkeypatch.setattr(lats, "LLM_API_URL", f"{server.url}/chat/completions")
    assert lats.LATS_Search("Write double.").startswith("def double")
    assert len(server.requests) == 3 * 2 * 2
    assert {body["model"] for body in server.requests} == {"first"}
    server.requests.clear()
    lats.LATS_Search("Write double.", max_iterations=1, EXPANSION_N=3)
    assert len(server.requests) == 3 * 2
    with pytest.raises(InputError, match="UCT_CONSTANT"):
        lats.LATS_Search("Write double.", uct_konstant=1)


def test_examples_in_the_task_decide(serve):
    code = lats.LATS_Search("Write double.\n>>> double(4)\n8", llm_api_url=serve(RIGHT).url)
    assert code == "def double(x):\n    return x * 2"


def test_only_the_usual_address_falls_back_on_the_embedded_model(serve, monkeypatch, caplog):
    server = serve(RIGHT)
    server.server_close()
    with pytest.raises(Outage, match="Nothing answers"):
        lats.LATS_Search("Write double.", llm_api_url=server.url)
    monkeypatch.setattr(lats, "_USUAL_URL", server.url)
    assert lats._model(server.url) == {"model": "local"}
    assert "the embedded model is used" in caplog.text


def test_execute_python():
    assert lats.execute_python("print(input()[::-1])", "abc") == "cba\n"
    assert "ZeroDivisionError" in lats.execute_python("1 / 0")
    opened = lats.execute_python(f"open({__file__!r})")
    assert "FileNotFoundError" in opened or "PermissionError" in opened


def test_clean_code():
    assert lats.clean_code("Here:\n```python\n  x = 1\n```") == "x = 1"
    assert lats.clean_code("What do you mean?") == ""
