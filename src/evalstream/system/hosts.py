"""Host names and addresses."""

import ipaddress


def is_loopback(host: object) -> bool:
    """Whether a name or address means this machine. Nothing is looked up."""
    name = host.decode(errors="replace") if isinstance(host, bytes) else str(host)
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"
