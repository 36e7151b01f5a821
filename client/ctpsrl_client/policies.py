"""A stored policy: who should get what, fitted to a problem's logs."""

from typing import Unpack

from ctpsrl_client import types, values
from ctpsrl_client.answers import StoredPolicy
from ctpsrl_client.drivers import Handle, Mode, call
from ctpsrl_client.flows import Flow


class Policy(Handle[Mode]):
    """A policy for single decisions, which does not explore and does not change by itself.

    Get one from `Problem.policy`.
    """

    @property
    def name(self) -> str:
        """The policy's name."""
        return self._target.item

    @call
    def put(self, **settings: Unpack[types.PolicySettings]) -> Flow[types.PolicyInfo]:
        """Fit the policy to the problem's logs as they are now, and store it.

        Args:
            **settings: `form`, `depth`, `limit`, `gamma` and `datasets`. A setting that is left out
                keeps its value.

        Returns:
            The same as `get`.

        Raises:
            RefusedError: If the limit cannot be met, the logs have too few rows, or the horizon is
                above 1. An earlier policy of this name then stays as it is.
        """
        found = yield from self._call("put_policy", values.with_limit(settings))
        return StoredPolicy.of(self._target.problem, found)

    @call
    def get(self) -> Flow[types.PolicyInfo]:
        """Return the policy's `statement`, `rules`, `shares` and `gain`, and its settings.

        A notebook displays the result. Its `to_frame()` gives the rules as a table, and its
        `to_html(file)` saves it as a page.
        """
        return StoredPolicy.of(self._target.problem, (yield from self._call("get_stored_policy")))

    @call
    def delete(self) -> Flow[None]:
        """Delete the policy."""
        return self._call("delete_policy")
