"""Small tasksets for `Workspace.taskset`."""

import textwrap

# One turn: the prompt is "q<i>", and the right reply is "ok".
QUIZ = """
class Quiz(Taskset):
    size: Operational[int] = 4
    word: str = "q"

    def tasks(self):
        return ({"i": i} for i in range(self.size))

    def key(self, task):
        return f"t{task['i']}"

    async def run(self, task, episode):
        return await episode.chat().say(f"{self.word}{task['i']}") == "ok"
"""

# Several turns, each with a prompt "<task>/<rollout>/<turn>" that no other call has.
DIALOGUE = """
class Dialogue(Taskset):
    size: Operational[int] = 3
    turns: int = 4

    def tasks(self):
        return ({"i": i} for i in range(self.size))

    def key(self, task):
        return f"t{task['i']}"

    async def run(self, task, episode):
        chat = episode.chat()
        replies = [await chat.say(f"{task['i']}/{episode.rollout}/{turn}") for turn in range(self.turns)]
        return replies.count("ok") / self.turns
"""


def playing(body, size=1, header=""):
    """A taskset of `size` tasks, {"i": 0} and on, whose `run` has this body."""
    return (
        f"class Own(Taskset):\n    {header}\n"
        f"    def tasks(self):\n        return ({{'i': i}} for i in range({size}))\n"
        "    def key(self, task):\n        return f\"t{task['i']}\"\n"
        "    async def run(self, task, episode):\n" + textwrap.indent(textwrap.dedent(body), " " * 8)
    )
