"""A real runtime and server on a thread of their own, and a page that is signed in to them."""

from contextlib import ExitStack
from functools import partial

import anyio
from anyio.from_thread import start_blocking_portal

from callboard import Agent, Limits, Runtime
from callboard.server import Server, answer_later, serve
from callboard.testing import FunctionModel


class Site(ExitStack):
    def __init__(self, page, data):
        super().__init__()
        self.page, self._data = page, data
        self._portal = self.enter_context(start_blocking_portal("trio"))
        self.transcript = page.get_by_role("region", name="Transcript")

    def start(self, script, *, tools=(), pipelines=(), mode=None, **terms):
        """Serve the agent `ada`, with the conversation `talk`."""
        opening = Runtime.open(
            self._data,
            agents=[Agent(name="ada", model=FunctionModel(script), tools=tools, **terms)],
            pipelines=pipelines,
            approver=answer_later,
            limits=Limits(retry_backoff_s=0),
        )
        self.runtime = self.enter_context(self._portal.wrap_async_context_manager(opening))
        self._listening = self.enter_context(ExitStack())
        self.listen()
        self.chat = self.do(self.runtime.conversation, "talk", mode=mode)

    def listen(self, port=0):
        self.server = Server()
        serving = serve(self.runtime, self.server, port=port)
        self.url = self._listening.enter_context(self._portal.wrap_async_context_manager(serving))

    def stop_listening(self):
        self._listening.close()
        return int(self.url.rpartition(":")[2])

    def do(self, function, *args, **kwargs):
        return self._portal.call(partial(function, *args, **kwargs))

    def gate(self):
        return self.do(anyio.Event)

    def visit(self, place="conversations/talk"):
        self.page.goto(f"{self.url}/#code={self.server.keyring.sign_in_code()}")
        self.page.get_by_role("navigation", name="Views").wait_for()
        self.go(place)

    def go(self, place):
        self.page.goto(f"{self.url}/#/{place}")

    def say(self, text):
        box = self.page.get_by_role("textbox", name="Message")
        box.fill(text)
        box.press("Enter")

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).last.click()
