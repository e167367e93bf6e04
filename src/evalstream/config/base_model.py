"""The base of every config table."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from evalstream.system.nested import merge


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True, protected_namespaces=())

    def given(self) -> dict[str, Any]:
        """The keys that were set explicitly, without defaults."""
        return self.model_dump(exclude_unset=True)

    def under(self, override: Self) -> Self:
        """This table, with the keys that `override` sets laid over it."""
        update = {}
        for name in override.model_fields_set:
            old, new = getattr(self, name), getattr(override, name)
            update[name] = merge(old, new) if isinstance(old, dict) and isinstance(new, dict) else new
        return self.model_copy(update=update)
