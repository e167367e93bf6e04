"""Tells a request that can never work, such as one with a bad key or parameter, from a few bad prompts."""

from collections.abc import Awaitable, Callable

from evalstream.system.json_values import dumps, loads
from orchestrator.client.faults import Fault
from orchestrator.client.pacing import SharedCheck

_SUSPECT_AFTER = 16  # refusals with no reply between them


class Refusals:
    """Counts the calls of one client that were refused since its last reply."""

    def __init__(self) -> None:
        self.count = 0
        self._limit = _SUSPECT_AFTER
        self._check = SharedCheck()

    async def add(self, fault: Fault, is_refused_too: Callable[[], Awaitable[bool]]) -> None:
        """Count a refusal. Raises a fatal Fault once there are many, and a harmless prompt is refused too.

        Refusals come faster than replies, so their number alone does not show that no call can work.
        """
        self.count += 1
        if self.count < self._limit:
            return
        if await self._check.run(is_refused_too):
            raise Fault("fatal", f"every call is refused, whatever its prompt, at {fault}", fault.status)
        self._limit = max(self._limit, 2 * self.count)


def harmless_prompt(prompt: list[bytes], *, keep_media: bool) -> list[bytes]:
    """The prompt's opening with its text replaced, since a server may refuse its roles or its kinds of content."""
    opening = []
    for message in map(loads, prompt):
        parts = message.get("content") if keep_media and isinstance(message.get("content"), list) else []
        media = [part for part in parts if isinstance(part, dict) and part.get("type") != "text"]
        is_system = message.get("role") in ("system", "developer")
        content = [{"type": "text", "text": "Hello"}, *media] if media else "Hello"
        opening.append(dumps({"role": message["role"] if is_system else "user", "content": content}))
        if not is_system:
            break
    return opening
