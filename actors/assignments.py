"""How a run looks to the processes that it starts."""

from callboard.domain.agent import agent_id, workspace_id
from callboard.domain.conversation import ConversationInfo, Message
from callboard.domain.runlog import AgentRunLog
from callboard.isolation.assignment import Assignment


def assignment(info: ConversationInfo, log: AgentRunLog, wake: Message | None) -> Assignment:
    variables = {
        "CALLBOARD_WAKE_REASON": log.wake_reason,
        "CALLBOARD_CONVERSATION_ID": info.id,
        "CALLBOARD_MESSAGE_ID": wake and str(wake.seq),
        "CALLBOARD_TICKET_ID": log.ticket_id,
        "CALLBOARD_PIPELINE_RUN_ID": log.pipeline_run_id,
        "CALLBOARD_RUN_ID": log.id,
    }
    return Assignment(
        workspace_id=str(workspace_id(info.workspace)),
        conversation_id=info.id,
        run_id=log.id,
        agent_name=log.agent,
        agent_id=str(agent_id(info.workspace, log.agent)),
        repos=info.repos,
        env={name: value for name, value in variables.items() if isinstance(value, str)},
        requester=wake.requester if wake else None,
    )
