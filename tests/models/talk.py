"""A search whose one step is a conversation with a tool: python talk.py MODEL [BASE_URL]."""

import json
import sys

from branchwise import Model, search
from branchwise.models.request import Message, Request, Tool

PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
READ = Tool(name="read", description="Reads a file.", parameters=PATH)


async def converse(model):
    client, scope = model.caller.client(), model.caller.scope()
    messages = [Message("system", "Be brief."), Message("user", "Read the files.")]
    while (reply := await client.complete(scope, Request(tuple(messages), tools=[READ]))).calls:
        messages.append(reply.message)
        for call in reply.calls:
            text = f"content of {json.loads(call['arguments'])['path']} " + "word " * 400
            messages.append(Message("tool", text, [call]))
    return reply.text


def talk(model, **options):
    async def propose(node):
        return [] if node.id else [await converse(model)]

    return search(None, propose, lambda node: 1, **options)


if __name__ == "__main__":
    print(talk(Model(*sys.argv[1:]), run_dir="run").best.state)
