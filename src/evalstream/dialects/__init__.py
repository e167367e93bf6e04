"""Model APIs, one to a module. Each has a client side and a server side, and does no I/O.

To add one, write a module with the names that `base.Dialect` lists, and enter its name in `ClientConfig.api`.
"""

import importlib
from typing import cast

from evalstream.dialects import chat
from evalstream.dialects.base import Dialect

DEFAULT_DIALECT: Dialect = chat


def load_dialect(api: str) -> Dialect:
    """The dialect that `client.api` names. It is imported only now, so that a run loads none that it does not use."""
    return cast(Dialect, importlib.import_module(f"{__name__}.{api}"))
