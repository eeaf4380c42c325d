"""A FastAPI app whose worker processes all share one Callboard server.

    export CALLBOARD_TOKEN=$(python -c 'import secrets; print(secrets.token_urlsafe())')
    callboard serve --data data --app examples.web_app:agents &
    uvicorn examples.web_app:app --workers 4 &
    curl localhost:8000/orders/ada --json '{"item": "tea"}' -H 'Idempotency-Key: 1'

The server can be restarted at any moment: requests wait for it, and none is lost or done twice.
The model is scripted, so this needs no key. Name a real one, such as "anthropic:claude-sonnet-4-5".
"""

import os
import time
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, FastAPI, Header, Request
from fastapi.responses import JSONResponse

import callboard
from callboard import Agent, Text, ToolCall, ToolResult, tool
from callboard.testing import FunctionModel


@tool
def place_order(item: str) -> str:
    """Order one item from the warehouse."""
    with open(os.environ.get("ORDERS", "orders.txt"), "a") as orders:
        print(item, file=orders)
    time.sleep(0.5)  # The warehouse takes a while to confirm.
    return f"Ordered {item}."


async def scripted(request):
    last = request.messages[-1]
    if isinstance(last, ToolResult):
        yield Text(last.content)
    else:
        yield ToolCall("order", "place_order", {"item": last.text})


agents = [Agent(name="clerk", model=FunctionModel(scripted), tools=[place_order])]


@asynccontextmanager
async def lifespan(_app: FastAPI):
    url = os.environ.get("CALLBOARD_URL", "http://127.0.0.1:7433")
    async with callboard.connect(url, wait=30) as runtime:
        yield {"runtime": runtime}


app = FastAPI(lifespan=lifespan)


@app.post("/orders/{customer}")
async def order(
    request: Request,
    customer: str,
    item: Annotated[str, Body(embed=True)],
    idempotency_key: Annotated[str | None, Header()] = None,
):
    """A real shop would take `customer` from its own sign-in."""
    chat = await request.state.runtime.conversation(customer, agent="clerk")
    run = await chat.send(item, key=idempotency_key, commands=False)
    log = await run.wait()
    return {"reply": log.summary, "delivered": log.delivered, "worker": os.getpid()}


@app.exception_handler(callboard.InvalidInput)
@app.exception_handler(callboard.Overloaded)
async def refused(_request: Request, error: Exception):
    status = 429 if isinstance(error, callboard.Overloaded) else 400
    return JSONResponse({"detail": str(error)}, status)
