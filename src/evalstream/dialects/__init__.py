"""Model APIs, one to a module. Each has a client side and a server side, and does no I/O.

To add one, write a module with the names that `base.Dialect` lists, and enter it in `DIALECTS`.
"""

from evalstream.dialects import chat
from evalstream.dialects.base import Dialect

DIALECTS: dict[str, Dialect] = {"chat": chat}
DEFAULT_DIALECT = DIALECTS["chat"]
