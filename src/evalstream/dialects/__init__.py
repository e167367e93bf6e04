"""Model APIs, one to a module. Each has a client side and a server side, and does no I/O."""
