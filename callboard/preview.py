"""What an agent would be sent, without sending it."""

from callboard.actors.assignments import assignment
from callboard.actors.briefing import varying_sections
from callboard.actors.mcp_servers import equipped
from callboard.actors.stage import Stage
from callboard.actors.steering import unheard
from callboard.domain import prompt, thread
from callboard.domain.conversation import ConversationInfo, Message
from callboard.domain.runlog import AgentRunLog
from callboard.harness.compaction import told
from callboard.store.shelf import Shelf


async def preview(
    stage: Stage, shelf: Shelf, info: ConversationInfo, agent: str, text: str
) -> list[prompt.Section]:
    role, now = stage.role(info.workspace, agent), stage.now()
    if role.agent.mcp_servers:
        role = await equipped(stage, role, lambda fault: None)
    kit, thread_id = stage.kit(role, info.mode), role.agent.id.hex
    log = AgentRunLog(
        id=stage.system.source.new_id(),
        workspace=info.workspace,
        conversation=info.name,
        agent=agent,
        started_at=now,
    )
    wake = Message(seq=shelf.last_message_seq() + 1, text=text, at=now, to=(agent,))
    history = thread.window(shelf.entries(thread_id), 2**47)
    waiting = unheard(shelf, agent, shelf.head(thread_id).heard_seq, wake.seq)
    history += map(thread.heard, [*waiting, wake] if text else waiting)
    layout = ""
    if info.repos:
        workplace = stage.site.workplace(assignment(info, log, wake))
        try:
            layout = await workplace.layout()
        finally:
            await workplace.aclose()
    varying = await varying_sections(
        stage, info, log, kit, wake, text, stage.memory(shelf, role), history
    )
    sections = prompt.split(kit.stable_sections(layout) + varying)
    if history:
        sections.append(prompt.Section("conversation", "\n\n".join(map(told, history))))
    return sections
