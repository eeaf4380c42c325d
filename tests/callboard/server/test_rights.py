"""What a scoped token reaches."""

import stat

import pytest

from callboard.remote.operations import OPERATIONS
from tests.support import git_repo

IN_ACME = {"workspace": "acme", "conversation": "a"}


@pytest.fixture
def token(served):
    served.call("workspace/conversation", workspace="acme", name="a")

    def issue(role, user="ada", **more):
        return served.call("tokens/issue", user=user, workspace="acme", role=role, **more)

    return issue


def until_code(served, run, code, workspace="acme"):
    with served.stream("run/events", workspace=workspace, run=run) as messages:
        next(e for m in messages for e in m["data"] if code in (e["type"], e.get("code")))


def test_no_operation_reaches_another_workspace(served, token):
    place = {"workspace": "rival", "conversation": "SECRET"}
    chat = served.call("workspace/conversation", workspace="rival", name="SECRET")
    served.call(
        "run/wait", workspace="rival", run=served.call("chat/send", **place, text="SECRET")["id"]
    )
    run = served.call("chat/send", **place, text="SECRET wipe")["id"]
    until_code(served, run, "approval", "rival")
    (approval,) = served.call("workspace/approvals", workspace="rival")
    ticket = served.call("workspace/create_ticket", workspace="rival", title="SECRET")
    later = served.call("workspace/schedule_follow_up", **place, text="SECRET", after_s=1000)
    before = served.call("chat/messages", **place), served.call("chat/info", **place)
    theirs = {
        "conversation_id": chat["id"],
        "run": run,
        "run_id": run,
        "approval_id": approval["id"],
        "ticket_id": ticket["id"],
        "follow_up_id": later["id"],
        "orchestration_id": run,
        "assignee": "coder",
        "before": "f" * 32,
        "conversation": "a",
        "name": "a",
        "text": "Hi",
        "agent": "coder",
        "mode": "plan",
        "control": "pause",
    }
    operator = {"Authorization": f"Bearer {token('operator')}"}
    for name, operation in OPERATIONS.items():
        fields = operation.arguments.__struct_fields__
        for workspace in ("rival", "acme") if "workspace" in fields else ():
            given = {k: v for k, v in (theirs | {"workspace": workspace}).items() if k in fields}
            if operation.streams:
                response = served.http.get(f"/v1/{name}", params=given, headers=operator)
            else:
                response = served.http.post(f"/v1/{name}", json=given, headers=operator)
            assert "SECRET" not in response.text
            if workspace == "rival" or any(key == "run" or key.endswith("_id") for key in given):
                assert response.status_code in (400, 403, 404), (name, response.text)
    assert (served.call("chat/messages", **place), served.call("chat/info", **place)) == before
    assert served.call("workspace/approvals", workspace="rival") == [approval]


def test_a_cursor_cannot_follow_a_run_of_another_workspace(served, token):
    served.call("workspace/conversation", workspace="rival", name="b")
    run = served.call("chat/send", workspace="rival", conversation="b", text="hang")["id"]
    until_code(served, run, "text", "rival")
    headers = {"Authorization": f"Bearer {token('viewer')}", "Last-Event-ID": f"0._{run}.1"}
    assert served.http.get("/v1/chat/events", params=IN_ACME, headers=headers).status_code == 404


def test_only_the_own_workspaces_domain_events_are_streamed(served, token):
    for workspace in ("rival", "acme"):
        served.call("workspace/conversation", workspace=workspace, name="a")
        served.call("chat/send", workspace=workspace, conversation="a", text="Hi")
        served.call("chat/idle", workspace=workspace, conversation="a")
    with served.stream("runtime/published", token("viewer")) as messages:
        assert {event["workspace"] for event in next(messages)["data"]} == {"acme"}


def test_every_operation_refuses_the_role_below_its_own(served, token):
    below = {"member": token("viewer"), "operator": token("member"), "owner": token("operator")}
    for name, operation in OPERATIONS.items():
        if operation.role == "viewer":
            assert operation.manner in ("reads", "waits") or name == "workspace/conversation"
        else:
            assert served.post(name, below[operation.role]).status_code == 403, name
    for name in "runtime/tree", "runtime/workspaces", "tokens/issue", "workspace/put_agent":
        assert served.post(name, below["owner"]).status_code == 403


def test_the_token_decides_the_author_and_the_metadata_and_owns_its_keys(served, token):
    for user in ("ada", "bob"):
        member = token("member", user, metadata={"id": user})
        served.call("chat/send", member, conversation="a", text="Hi", key="1")
        served.call("chat/idle", **IN_ACME)
    sent = [each for each in served.call("chat/messages", **IN_ACME) if not each["agent"]]
    assert [(each["author"], each["metadata"], each["owner"]) for each in sent] == [
        ("ada", {"id": "ada"}, False),
        ("bob", {"id": "bob"}, False),
    ]


def test_arguments_that_act_as_the_owner_or_loosen_a_bound_are_refused(served, token):
    served.call("chat/set_mode", **IN_ACME, mode="review")
    served.call("chat/set_rules", **IN_ACME, rules=[{"decision": "deny", "effect": "gitPush"}])
    before, hi = served.call("chat/info", **IN_ACME), {"conversation": "a", "text": "Hi"}
    for role, name, arguments in [
        ("operator", "chat/send", hi | {"owner": True}),
        ("operator", "chat/send", hi | {"author": "bob"}),
        ("operator", "chat/send", hi | {"metadata": {"id": "bob"}}),
        ("operator", "chat/take_over", {"conversation": "a", "by": "bob"}),
        ("operator", "chat/delete", {"conversation": "a"}),
        ("operator", "chat/set_rules", {"conversation": "a", "rules": []}),
        ("operator", "workspace/set_rules", {"rules": []}),
        ("operator", "workspace/approve", {"approval_id": "x", "answer": "always"}),
        ("operator", "workspace/conversation", {"name": "b", "repos": [str(served.data)]}),
        ("operator", "workspace/create_ticket", {"title": "b", "repos": [str(served.data)]}),
        ("operator", "workspace/put_agent", {"agent": {"name": "b", "model": "obedient"}}),
        ("member", "workspace/create_ticket", {"title": "b", "parent_id": "x"}),
        ("member", "chat/send", hi | {"text": " /GOAL spend --max 1"}),
        ("member", "chat/set_mode", {"conversation": "a", "mode": "chat"}),
        ("member", "workspace/conversation", {"name": "a", "mode": "chat"}),
        ("member", "workspace/conversation", {"name": "a", "members": ["coder"]}),
        ("member", "workspace/conversation", {"name": "a", "members": []}),
        ("viewer", "workspace/conversation", {"name": "b"}),
        ("viewer", "workspace/conversation", {"name": "a", "mode": "plan"}),
    ]:
        assert served.post(name, token(role), **arguments).status_code == 403, (name, arguments)
    assert served.call("workspace/conversations", workspace="acme") == [before]
    served.call("workspace/conversation", token("viewer"), name="a")
    served.call("chat/send", token("member"), **hi, max_cost_cents=100)
    served.call("chat/set_mode", token("operator"), conversation="a", mode="chat")


def test_work_with_the_owners_rights_is_neither_steered_nor_retried_by_another(served, token):
    operator = token("operator")
    run = served.call("chat/send", **IN_ACME, text="hang", owner=True)["id"]
    assert served.post("chat/send", operator, conversation="a", text="Push").status_code == 403
    served.call("chat/take_over", operator, conversation="a")
    assert served.post("chat/hand_back", operator, conversation="a").status_code == 403
    served.call("run/stop", operator, run=run)
    assert served.post("run/retry", operator, run=run).status_code == 403
    served.call("chat/hand_back", operator, conversation="a")


def test_a_member_does_not_steer_a_run_that_acts_for_another(served, token):
    ada, bob = (token("member", user, metadata={"id": user}) for user in ("ada", "bob"))
    run = served.call("chat/send", ada, conversation="a", text="hang")
    assert served.post("chat/send", bob, conversation="a", text="Refund me").status_code == 403
    assert served.call("chat/send", ada, conversation="a", text="Hurry") == run


def test_a_member_retries_only_its_own_messages(served, token):
    ada = token("member")
    run = served.call("chat/send", ada, conversation="a", text="Hi")["id"]
    served.call("run/wait", ada, run=run)
    assert served.post("run/retry", token("member", "bob"), run=run).status_code == 403
    assert served.call("run/retry", ada, run=run)["id"] != run


def test_a_repos_path_and_variables_are_not_shown(served, token, tmp_path):
    repo = {"path": str(git_repo(tmp_path / "app", {"a": "a"})), "env": {"KEY": "SECRET"}}
    served.call("workspace/conversation", workspace="acme", name="r", repos=[repo])
    viewer = token("viewer")
    info = served.call("chat/info", viewer, conversation="r")
    assert info["repos"] == [{"path": "app", "name": "app"}]
    assert served.call("workspace/conversations", viewer)[0] == info


def test_tokens_outlast_a_restart_until_revoked_or_expired(served, token):
    ada, bob = token("member"), token("member", "bob")
    assert served.post("tokens/whoami", token("member", "eve", days=0)).status_code == 401
    served.restart()
    assert served.call("tokens/whoami", ada)["user"] == "ada"
    assert served.call("tokens/revoke", user="ada", workspace="acme") == 1
    assert [served.post("tokens/whoami", each).status_code for each in (ada, bob)] == [401, 200]
    for path in [*(served.data / "tokens").iterdir(), served.data / "token"]:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert bob not in f"{path}{path.read_text()}"


def test_revoking_a_token_ends_its_streams(served, token, monkeypatch):
    monkeypatch.setattr("callboard.server.sse.RECHECK_S", 0)
    with served.stream("chat/events", token("viewer"), conversation="a") as messages:
        next(messages)
        served.call("tokens/revoke", user="ada", workspace="acme")
        served.call("chat/send", **IN_ACME, text="Hi")
        assert [message["data"]["error"] for message in messages] == ["Unauthorized"]


def test_a_sign_in_code_is_no_token_and_buys_one_only_once(served):
    code = served.server.keyring.sign_in_code()
    assert served.post("tokens/whoami", code).status_code == 401
    grant = served.call("tokens/whoami", served.call("sign-in", code=code))
    assert grant["role"] == "owner" and grant["expires_at"]
    assert served.post("sign-in", code=code).status_code == 401
