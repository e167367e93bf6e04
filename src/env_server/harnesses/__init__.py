"""Harnesses, which add tools and instructions to a seat's chats. Each is imported only when a seat names it."""

ENTRY_POINTS = "evalstream.harnesses"

BUILT_IN = {
    "bash": "env_server.harnesses.bash:Bash",
    "null": "evalstream.harness:Harness",
    "oracle": "env_server.harnesses.oracle:Oracle",
    "rlm": "env_server.harnesses.rlm:RLM",
}
