"""The embedded server's slots, against a scripted server that only saves and restores."""

import asyncio
import itertools

import pytest
from scripted import Raw

from branchwise.models import loop
from branchwise.models.embedded.slots import Slots
from branchwise.models.protocols.wire import Address
from branchwise.models.request import Request, prompted

TASK = "Write a function. " * 50
FILL = Request(prompted("def f():\n" * 50), suffix="\n", count=4, shared=400)


def leased(server, *rounds, answer=None, seconds=()):
    """The events of rounds of calls, each round at once."""
    events, seconds = [], iter(seconds)

    def copy(body):
        events.append("copy")
        return answer or {}

    async def call(slots, request):
        async with slots.lease(request):
            events.append("start")
            await asyncio.sleep(next(seconds, 0.1))
            events.append("end")

    async def calls():
        slots = Slots(Address(server.url), [7, 8])
        for requests in rounds:
            await asyncio.gather(*(call(slots, request) for request in requests))

    server.routes |= {f"/slots/{number}": copy for number in range(4)}
    loop.submit(calls()).result()
    return events


def test_one_call_reads_a_prompt_and_the_others_get_copies(serve):
    events = leased(serve("ok"), [Request(prompted(TASK))] * 4)
    assert events[:3] == ["start", "end", "copy"]
    assert (events.count("copy"), events[-3:]) == (3, ["end"] * 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "growth", "second_event"), [(300, 9, "start"), (300, 0, "end"), (0, 9, "end")]
)
def test_nobody_waits_for_a_reply_that_runs_away(first, growth, second_event, serve):
    server, counts = serve("ok"), itertools.count(first, growth)
    server.routes["/slots"] = lambda body: [{"next_token": [{"n_decoded": next(counts)}]}]
    assert leased(server, [Request(prompted(TASK))] * 2, seconds=[4])[1] == second_event


def test_other_prompts_do_not_wait_but_fillings_need_every_slot(serve):
    requests = [Request(prompted(f"{n} {TASK}")) for n in range(2)]
    events = [event for event in leased(serve("ok"), [*requests, FILL]) if event != "copy"]
    assert events == ["start", "start", "end", "end", "start", "end"]


def test_a_prompt_outlasts_fillings_and_a_failed_copy_stops_nothing(serve):
    draft = [Request(prompted(TASK))]
    assert leased(serve("ok"), draft, [FILL], draft)[-3:] == ["copy", "start", "end"]
    assert leased(serve("ok"), draft * 4, answer=Raw({}, 500)).count("end") == 4
