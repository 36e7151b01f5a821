"""The repository of stored policies. Writers hold the problem's lock."""

from dataclasses import dataclass
from typing import Protocol

from ctpsrl.domain.errors import NotFound
from ctpsrl_client.messages import Message, Operation


@dataclass(frozen=True)
class PolicyRow:
    """A policy without its content. `revision` rises whenever it is stored again."""

    id: int
    name: str
    revision: int
    description: bytes
    created_at: float


class Policies(Protocol):
    """Policies, each as two documents: its description, and the much larger content."""

    def find(self, problem_id: int, name: str) -> PolicyRow | None:
        """Return the policy with this name."""

    def require(self, problem_id: int, problem: str, name: str) -> PolicyRow:
        """Return the policy with this name, or raise `NotFound`."""
        if row := self.find(problem_id, name):
            return row
        how = Operation("create_policy", problem=problem, policy=name)
        detail = Message("There is no policy {name!r}. Create it {how}.", name=name, how=how)
        raise NotFound("policy_not_found", detail)

    def listed(self, problem_id: int, after: int, limit: int) -> list[PolicyRow]:
        """Return a problem's policies with an id above `after`, in order."""

    def content(self, policy_id: int) -> bytes:
        """Return the content of a policy that was found in this transaction."""

    def save(self, problem_id: int, name: str, description: bytes, content: bytes) -> PolicyRow:
        """Create or replace a policy."""

    def delete(self, policy_id: int) -> None:
        """Delete a policy."""
