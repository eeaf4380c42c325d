import json
import subprocess
import sys

import anyio
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from callboard import Limits, ModelError, Telemetry, ToolError, Usage, tool
from callboard.testing.provider import MockProvider
from tests.support import Gate, Script, ask, call, echo, run_until_killed, waiting_tool

pytestmark = pytest.mark.anyio

KEY = "sk-0123456789abcdef"
QUICK = Limits(retry_backoff_s=0)


class Collector:
    def __init__(self):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self._tracers = TracerProvider(shutdown_on_exit=False)
        self._tracers.add_span_processor(SimpleSpanProcessor(self._exporter))
        self._meters = MeterProvider([self._reader], shutdown_on_exit=False)
        self.tracer = self._tracers.get_tracer("user")

    def settings(self, **options):
        return Telemetry(tracer_provider=self._tracers, meter_provider=self._meters, **options)

    def spans(self, prefix=""):
        found = [s for s in self._exporter.get_finished_spans() if s.name.startswith(prefix)]
        return sorted(found, key=lambda span: span.start_time)

    def points(self, name):
        [scope] = self._reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [point for m in scope.metrics if m.name == name for point in m.data.data_points]

    def everything(self):
        return "".join(each.to_json() for each in (*self.spans(), self._reader.get_metrics_data()))


@pytest.fixture
def otel():
    return Collector()


def errors(spans):
    assert all(("error.type" in s.attributes) == (not s.status.is_ok) for s in spans)
    return [span.attributes.get("error.type") for span in spans]


async def test_a_run_has_a_span_over_those_of_its_model_and_tool_calls(opened, otel):
    model = Script([call("echo", "c1", n=1), Usage(10, 5, 100, 20, 0.5)], ["Done.", Usage(7, 3)])
    async with opened(model, echo, telemetry=otel.settings()) as runtime:
        log = await ask(await runtime.conversation("c"))
    run, first, used, last = spans = otel.spans()
    names = ["invoke_agent coder", "chat scripted", "execute_tool echo", "chat scripted"]
    assert [span.name for span in spans] == names
    assert [span.parent for span in spans] == [None, *[run.context] * 3]
    assert errors(spans) == [None] * 4
    assert f"{run.context.trace_id:032x}-{run.context.span_id:016x}" in log.traceparent
    assert run.attributes["callboard.run.id"] == log.id
    assert run.attributes["callboard.run.input_tokens"] == 137
    assert first.kind is SpanKind.CLIENT
    assert first.attributes["gen_ai.usage.input_tokens"] == 130
    assert first.attributes["gen_ai.usage.cache_read.input_tokens"] == 100
    assert first.attributes["gen_ai.response.finish_reasons"] == ("tool_call",)
    assert last.attributes["gen_ai.response.time_to_first_chunk"] > 0
    assert used.attributes["gen_ai.tool.call.id"] == "c1"

    inference = "gen_ai.client.inference"
    assert otel.points(f"{inference}.usage.input_tokens")[0].value == 137
    assert otel.points(f"{inference}.usage.cache_write.input_tokens")[0].value == 20
    assert otel.points(f"{inference}.operation.output_tokens")[0].sum == 8
    assert otel.points(f"{inference}.duration")[0].count == 2
    assert otel.points(f"{inference}.time_to_first_chunk")[0].count == 2
    assert otel.points("gen_ai.invoke_agent.duration")[0].count == 1
    assert otel.points("gen_ai.execute_tool.duration")[0].attributes["gen_ai.tool.name"] == "echo"


async def test_a_providers_model_is_named_with_its_address(opened, otel):
    with MockProvider(["Hello."]) as mock:
        async with opened("openai:small:8b", env=mock.env, telemetry=otel.settings()) as runtime:
            await ask(await runtime.conversation("c"))
    [span] = otel.spans("chat small:8b")
    assert span.attributes["gen_ai.provider.name"] == "openai"
    assert f"{span.attributes['server.address']}:{span.attributes['server.port']}" in mock.url


async def test_spans_made_in_tools_nest_under_their_own_calls(opened, otel):
    @tool(read_only=True)
    async def first() -> None:
        with otel.tracer.start_as_current_span("in first"):
            await anyio.lowlevel.checkpoint()

    @tool(read_only=True)
    def second() -> None:
        otel.tracer.start_span("in second").end()

    model = Script([call("first"), call("second")], "Done.")
    with otel.tracer.start_as_current_span("the host's request"):
        async with opened(model, first, second, telemetry=otel.settings()) as runtime:
            await ask(await runtime.conversation("c"))
    for name in ("first", "second"):
        assert otel.spans(f"in {name}")[0].parent == otel.spans(f"execute_tool {name}")[0].context
    assert otel.spans("invoke_agent")[0].parent is None


async def test_a_subagent_is_below_the_call_that_started_it(opened, otel):
    async with opened(
        Script(call("task", prompt="Look"), "Done."), telemetry=otel.settings()
    ) as rt:
        log = await ask(await rt.conversation("c"))
    _, subagent = otel.spans("invoke_agent")
    assert subagent.parent == otel.spans("execute_tool task")[0].context
    assert subagent.attributes["callboard.run.spawned_by_run_id"] == log.id


async def test_a_recovery_links_to_the_run_that_an_earlier_runtime_traced(opened, otel):
    gate = Gate()
    async with opened(Script([gate]), telemetry=otel.settings()) as runtime:
        await (await runtime.conversation("c")).send("Go")
        await gate.reached.wait()
    async with opened(Script(), telemetry=(later := Collector()).settings()) as runtime:
        await runtime.idle()
    [before], [after] = otel.spans("invoke_agent"), later.spans("invoke_agent")
    assert before.attributes["callboard.run.stop_reason"] == "shutdown"
    assert [link.context.span_id for link in after.links] == [before.context.span_id]


async def test_a_recovery_links_to_the_trace_of_a_killed_process(opened, otel):
    run_until_killed(
        opened.data,
        """
        from opentelemetry.sdk.trace import TracerProvider
        async def main():
            agent = Agent(name="coder", model=Script(call("echo", n=1), [die]), tools=[echo])
            telemetry = Telemetry(tracer_provider=TracerProvider())
            async with Runtime.open(DATA, agents=[agent], telemetry=telemetry) as runtime:
                await ask(await runtime.conversation("c"))
        """,
    )
    async with opened(Script(), echo, telemetry=otel.settings()) as runtime:
        await runtime.idle()
        killed, _ = await (await runtime.conversation("c")).runs()
    [link] = otel.spans("invoke_agent")[0].links
    assert f"{link.context.span_id:016x}" in killed.traceparent


async def test_a_crashed_run_ends_its_spans(opened, otel):
    opened.machine.crash("/run", "Stop")
    gate = Gate()
    model = Script(call("wait"), "Done.")
    async with opened(model, waiting_tool(gate), telemetry=otel.settings()) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        await gate.reached.wait()
        await run.stop()
    assert errors(otel.spans()) == ["processLost", None, "cancelled"]


async def test_failures_are_typed_and_hold_no_text(opened, otel):
    @tool
    def fail(text: str) -> None:
        raise ToolError(text)

    model = Script(
        [Usage(9), ModelError("private overload")],
        ["private words", call("fail", text="private"), call("private_name")],
        ModelError("private refusal", "refused"),
    )
    options = {"system_prompt": "private", "limits": QUICK, "telemetry": otel.settings()}
    async with opened(model, fail, **options) as runtime:
        await ask(await runtime.conversation("private"), "private question")
    expected = ["unknown", "transient", None, "tool_error", "denied", "refused"]
    assert errors(otel.spans()) == expected
    assert otel.spans()[0].status.status_code is StatusCode.ERROR
    assert otel.points("gen_ai.client.inference.usage.input_tokens")[0].value == 9
    assert otel.points("gen_ai.invoke_agent.duration")[0].attributes["error.type"] == "unknown"
    assert "private" not in otel.everything()


async def test_content_is_recorded_on_request_with_credentials_masked(opened, otel):
    @tool
    def repeat(text: str) -> str:
        return text

    model = Script(call("repeat", "c1", text=f"key {KEY}"), "Done.")
    options = {"env": {"OPENAI_API_KEY": KEY}, "telemetry": otel.settings(content=True)}
    async with opened(model, repeat, system_prompt="Be brief.", **options) as runtime:
        await ask(await runtime.conversation("c"), f"Use {KEY}")
    _, _, used, last = (span.attributes for span in otel.spans())
    asked, _, answered = json.loads(last["gen_ai.input.messages"])
    assert asked == {"role": "user", "parts": [{"type": "text", "content": "Use [redacted]"}]}
    assert answered["parts"][0]["response"] == used["gen_ai.tool.call.result"] == "key [redacted]"
    assert json.loads(used["gen_ai.tool.call.arguments"]) == {"text": "key [redacted]"}
    assert json.loads(last["gen_ai.output.messages"])[0]["parts"][0]["content"] == "Done."
    assert "Be brief." in last["gen_ai.system_instructions"]
    assert KEY not in otel.everything()


def test_a_run_with_neither_imports_nothing_of_telemetry_or_mcp(tmp_path):
    program = f"""
import sys, anyio
from tests.support import *
async def main():
    agent = Agent(name="a", model=Script(call("echo", n=1), "Done."), tools=[echo])
    async with Runtime.open({str(tmp_path)!r}, agents=[agent]) as runtime:
        assert (await ask(await runtime.conversation("c"))).traceparent is None
anyio.run(main)
heavy = ("opentelemetry", "mcp", "callboard.adapters.otel", "callboard.adapters.mcp_client")
sys.exit(", ".join(name for name in sys.modules if name.startswith(heavy)) or None)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
