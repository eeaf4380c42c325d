"""For the tests of tickets, pipelines and the rest of the work that wakes agents."""

from callboard import Agent, ModelError, Text, UserMessage
from callboard.store.catalog import outbox
from callboard.testing import FunctionModel

BROKEN = ModelError("The model is broken.", "refused")


def agent(name, model, **options):
    return Agent(name=name, model=model, **options)


def per_wake(calls_for):
    """A model that answers each message with `calls_for(text)`, and their results with a reply."""

    async def answer(request):
        model.requests.append(request)
        last = request.messages[-1]
        calls = calls_for(last.text) if isinstance(last, UserMessage) else []
        for part in calls or [Text("Done.")]:
            yield part

    model = FunctionModel(answer)
    model.requests = []
    return model


def published(runtime, kind):
    return [event for event in outbox(runtime._stage.store, 0) if type(event) is kind]


def stored_bytes(runtime):
    return b"".join(key + value for key, value in runtime._stage.store.scan(b""))
