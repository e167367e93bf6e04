"""Runs each task's reference solution, to check a taskset without a model."""

from env_server.episode.episode import LiveEpisode
from evalstream.episode import Chat
from evalstream.harness import Harness
from evalstream.messages import Content, Reply


class Oracle(Harness):
    async def say(self, chat: Chat, content: Content | None) -> str:
        episode = self.episode
        assert isinstance(episode, LiveEpisode)
        answer = await episode.reference_solution()
        if content is not None:
            chat.messages.append({"role": "user", "content": content})
        if not isinstance(answer, Reply):
            answer = Reply({"role": "assistant", "content": "" if answer is None else str(answer)}, "stop")
        chat.reply = answer
        chat.messages.append(chat.reply.as_message())
        return chat.reply.text
