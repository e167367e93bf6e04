"""The kinds of sandbox. Each is imported only when a seat comes to need it."""

ENTRY_POINTS = "evalstream.runtimes"

BUILT_IN = {
    "apptainer": "env_server.runtimes.apptainer:Apptainer",
    "bubblewrap": "env_server.runtimes.bubblewrap:Bubblewrap",
    "docker": "env_server.runtimes.container:Docker",
    "podman": "env_server.runtimes.podman:Podman",
    "subprocess": "env_server.runtimes.unconfined:Subprocess",
}

AUTO = ("bubblewrap", "docker", "podman")
"""Lightest first."""
