"""Requests that schemathesis makes up from the OpenAPI document, fitting it or not."""

import os

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from callboard.remote.operations import OPERATIONS
from tests.callboard.server.support import Served, bearer

CHECKS = [not_a_server_error, status_code_conformance, response_schema_conformance]
EXAMPLES = int(os.environ.get("CALLBOARD_FUZZ_EXAMPLES", 5))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("data")) as served:
        yield served


@pytest.fixture(scope="module")
def schema(served):
    schema = schemathesis.openapi.from_dict(served.http.get("/openapi.json").json())
    schema.validate()
    return schema


@pytest.mark.parametrize("name", [*OPERATIONS, "sign-in"])
def test_no_request_gets_a_server_error(served, schema, name):
    streams = name in OPERATIONS and OPERATIONS[name].streams
    operation = schema[f"/v1/{name}"]["GET" if streams else "POST"]
    served.call("workspace/put_agent", agent={"name": "coder", "model": "obedient"})
    served.call("workspace/conversation", name="a", agent="coder")
    run = served.call("chat/send", conversation="a", text="Hi")["id"]
    served.call("run/stop", run=run)
    scoped = served.call("tokens/issue", user="ada", role="operator")
    # Made-up names would all stop at 404. Paths and models are never made up.
    real = {"workspace": "default", "conversation": "a", "conversation_id": None, "to": "coder"}
    real["run"] = run

    # schemathesis cannot read `prefixItems` in an answer, which is how a tuple is described.
    checks = CHECKS[:2] if name in ("runtime/idle", "chat/held") else CHECKS

    @given(
        st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode]),
        st.sampled_from([True, True, False]),
        st.sampled_from([served.token, scoped]),
    )
    @settings(
        max_examples=EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
    )
    def check(case, aimed, token):
        if isinstance(arguments := case.query if streams else case.body, dict):
            arguments.update({key: real[key] for key in real if aimed and key in arguments})
            arguments.pop("repos", None)
            if isinstance(arguments.get("agent"), dict):
                arguments["agent"].update(model="obedient", fallback_model=None, skills=[])
                arguments["agent"].pop("mcp_servers", None)
        if streams:  # Its body may never end.
            request = case.as_transport_kwargs(served.url, bearer(token))
            with session.request(**request, stream=True) as response:
                assert response.status_code < 500
        else:
            case.call_and_validate(served.url, session, bearer(token), checks)

    with requests.Session() as session:
        session.trust_env = False
        check()
