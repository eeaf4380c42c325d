"""An agent that needs no provider."""

from callboard import Agent, Text
from callboard.testing import FunctionModel


async def _repeat(request):
    yield Text(f"You said: {request.messages[-1].text}")


agents = [Agent(name="parrot", model=FunctionModel(_repeat))]
