"""Harnesses, which add tools and instructions to a seat's chats. Each is imported only when a seat names it."""

ENTRY_POINTS = "evalstream.harnesses"

BUILT_IN = {
    "bash": "env_server.harnesses.bash:Bash",
    "codex": "env_server.harnesses.presets:Codex",
    "mini-swe-agent": "env_server.harnesses.presets:MiniSweAgent",
    "null": "evalstream.harness:Harness",
    "opencode": "env_server.harnesses.presets:OpenCode",
    "oracle": "env_server.harnesses.oracle:Oracle",
    "program": "env_server.harnesses.program:Program",
    "rlm": "env_server.harnesses.rlm:RLM",
}
