"""A taskset of the run in this folder. Its code is part of that run's identity, so it must not change."""

import base64
import time

from evalstream import Taskset


def data_url(data):
    return "data:image/png;base64," + base64.b64encode(data).decode()


class Charts(Taskset):
    def tasks(self):
        return [{"number": number, "chart": data_url(bytes([number]) * 900)} for number in range(2)]

    async def run(self, task, episode):
        snapshot = await episode.once(lambda: data_url(b"%d" % time.time_ns() * 50))
        chat = episode.chat()
        for url in (task["chart"], snapshot):
            text = {"type": "text", "text": f"Read chart {task['number']}."}
            reply = await chat.say([text, {"type": "image_url", "image_url": {"url": url}}])
        return reply == "yes"
