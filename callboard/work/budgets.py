"""Where a workspace's agents stand: their budgets, and what they are doing."""

from msgspec.structs import replace

from callboard.actors.budget import BudgetKeeper
from callboard.domain.agent import DEFAULT_WORKSPACE
from callboard.domain.budget import Budget, BudgetPolicy, check_month, month_of, standing
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.limits import check_name
from callboard.domain.presence import Presence
from callboard.store.board import Board
from callboard.store.standing import presence_of
from callboard.work.base import WorkspacePart


class Budgets(WorkspacePart):
    async def budget(self, agent: str, month: str | None = None) -> Budget:
        """What the agent's closed runs cost in a month (`2031-04`, UTC), by default this one."""
        check_name("agent's name", agent)
        month = month_of(self._stage.now()) if month is None else check_month(month)
        await BudgetKeeper.caught_up(self._stage.store)
        cap_cents, _ = self._stage.budget_of(self.name, agent)
        spend = self._catalog.spend(agent, month)
        if not spend.nanocents and agent not in self._agent_names():
            raise NotFound(f"There is no agent {agent!r:.80} in workspace {self.name!r}.")
        return standing(agent, month, spend, cap_cents)

    async def budgets(self, month: str | None = None) -> list[Budget]:
        """The budget of each agent, with its incidents."""
        return [await self.budget(name, month) for name in self._agent_names()]

    async def budget_policies(self) -> list[BudgetPolicy]:
        """The declared and the stored ones."""
        stored = {policy.name: policy for policy in Board(self._catalog).policies()}
        policies = stored | self._stage.office.policies.get(self.name, {})
        return [policies[name] for name in sorted(policies)]

    async def put_budget_policy(self, policy: BudgetPolicy) -> None:
        """Store a policy, or replace it. Its cap holds at once for each agent that names it."""
        if policy.workspace not in (self.name, DEFAULT_WORKSPACE):
            raise InvalidInput(
                f"The policy is of workspace {policy.workspace!r}, not {self.name!r}."
            )
        self._refuse_declared(policy.name)
        stored = replace(policy, workspace=self.name)
        await self._transact(
            lambda change: change.batch.put(change.policy_key(stored.name), stored)
        )

    async def remove_budget_policy(self, name: str) -> None:
        """No agent may name it any longer."""
        self._refuse_declared(name)
        if self._stage.budget_policy(self.name, name) is None:
            raise NotFound(f"There is no budget policy {name!r:.80} in workspace {self.name!r}.")
        for agent in self._agent_names():
            profile = self._stage.profile(self.name, agent)
            if profile is not None and profile.budget_policy == name:
                raise InvalidInput(f"The agent {agent!r} still has that policy.")
        await self._transact(lambda change: change.batch.delete(change.policy_key(name)))

    async def presence(self) -> list[Presence]:
        """What each agent is doing, from its open runs or else its latest one."""
        return presence_of(self._catalog, await self.budgets())

    def _agent_names(self) -> list[str]:
        return self._stage.roster.names(self._stage.store, self.name)

    def _refuse_declared(self, name: str) -> None:
        if name in self._stage.office.policies.get(self.name, ()):
            raise InvalidInput(f"The policy {name!r} is declared at open. Change it there.")
