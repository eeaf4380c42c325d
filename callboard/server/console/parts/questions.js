// What waits for a person's answer: a guardrail's approval, or a proposed orchestration.
import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { json, money, span, spelledOut } from "../core/format.js";
import { action } from "./actions.js";
import { chatLink } from "./page.js";

function question({ id, agent, conversation }, wish, content, buttons) {
  const title = h("p", h("strong", agent), ` ${wish} in `, chatLink(conversation));
  return h("section.question", { key: id }, title, content, h(".buttons", buttons));
}

export function approvalCard(approval) {
  const { id, call: tool, effects, detail, reason, remedy, expires_at } = approval;
  const answer = (answer) => () => call("workspace/approve", { approval_id: id, answer });
  const rules = remedy.map((rule) => rule.command ?? rule.effect).join(", ");
  const asked = tool ? `${tool.name} ${json(tool.arguments)}` : detail;
  return question(
    approval,
    `asks for approval${effects.length ? ` (${effects.join(", ")})` : ""}`,
    [
      h("pre", { tabindex: 0 }, spelledOut(asked)),
      tool && detail && h("p.muted", spelledOut(detail)),
      h("p.muted", reason, rules && ` “Always” covers ${spelledOut(rules)} in this conversation.`),
    ],
    [
      action("Allow once", "operator", answer("once"), { look: "primary" }),
      rules && action("Always allow", "owner", answer("always")),
      action("Deny", "operator", answer("deny"), { look: "danger" }),
      h("small", `Denied in ${span(new Date().toISOString(), expires_at)} if nobody answers`),
    ],
  );
}

export function proposalCard(orchestration) {
  const { goal, tickets, budget_cents } = orchestration.proposal;
  const decide = (verb) => () =>
    call(`workspace/${verb}_orchestration`, { orchestration_id: orchestration.id });
  const ticket = ({ title, role, description }) =>
    h("li", title, h("small", ` · ${role}`), description && h("p.muted", description));
  return question(
    orchestration,
    "proposes work for the team",
    [h("p", h("strong", goal), ` · budget ${money(budget_cents)}`), h("ul", tickets.map(ticket))],
    [
      action("Approve", "operator", decide("approve"), { look: "primary" }),
      action("Reject", "operator", decide("reject"), { look: "danger" }),
    ],
  );
}

export const questionCards = ({ approvals, proposals }) => [
  ...approvals.map(approvalCard),
  ...proposals.map(proposalCard),
];
