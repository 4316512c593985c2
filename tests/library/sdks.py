"""Ways to ask a model through a real SDK: each gives a plain function from a prompt to a reply."""

import asyncio

import anthropic
import openai
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from branchwise import async_http_client, http_client

KEY = "dummy-key-9876543210"
PRICE, LIMIT = (1, 2), 50


def _said(prompt):
    return {"model": "m", "messages": [{"role": "user", "content": prompt}], "max_tokens": LIMIT}


def _chat(url):
    client = openai.OpenAI(base_url=url, api_key=KEY, http_client=http_client(PRICE))
    return lambda prompt: client.chat.completions.create(**_said(prompt)).choices[0].message.content


def _responses(url):
    client = openai.OpenAI(base_url=url, api_key=KEY, http_client=http_client(PRICE))

    def ask(prompt):
        asked = {"model": "m", "input": _said(prompt)["messages"], "max_output_tokens": LIMIT}
        events = client.responses.create(**asked, stream=True)
        return "".join(e.delta for e in events if e.type == "response.output_text.delta")

    return ask


def _anthropic(url):
    root, http = url.removesuffix("/v1"), async_http_client(PRICE)
    client = anthropic.AsyncAnthropic(base_url=root, api_key=KEY, http_client=http)

    async def ask(prompt):
        async with client.messages.stream(**_said(prompt)) as stream:
            return "".join([text async for text in stream.text_stream])

    return lambda prompt: asyncio.run(ask(prompt))


def _pydantic_ai(url):
    provider = OpenAIProvider(url, KEY, http_client=async_http_client(PRICE))
    agent = Agent(OpenAIChatModel("m", provider=provider), model_settings={"max_tokens": LIMIT})
    return lambda prompt: agent.run_sync(prompt).output


ASKERS = {
    "openai chat": _chat,
    "openai responses, streamed": _responses,
    "anthropic, streamed": _anthropic,
    "pydantic-ai chat": _pydantic_ai,
}


def asker(name, url):
    return ASKERS[name](url)
