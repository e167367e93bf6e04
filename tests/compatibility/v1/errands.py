"""The taskset of the run in this folder. Its code is part of that run's identity, so it must not change."""

import time

from evalstream import Score, Taskset


class Errands(Taskset):
    seats = {"agent": "policy", "judge": "judge"}

    def tasks(self):
        return [{"errand": errand} for errand in ("milk", "café", "stamps")]

    def key(self, task):
        return task["errand"]

    async def run(self, task, episode):
        def clock(city: str) -> str:
            """Tell the time."""
            return f"{time.time_ns()} in {city}"

        ticket = await episode.once(time.time_ns)
        chat = episode.chat(system="Be brief.", tools=[clock])
        await chat.say(f"Fetch {task['errand']}, ticket {ticket}, lot {episode.rng.randrange(1000)}.")
        answer = await chat.say("Is it done?")
        episode.phase("scoring")
        judge = episode.chat("judge")
        while (verdict := await judge.say(f"Grade {task['errand']}: {answer}")) != "yes":
            judge.reject()
        await episode.chat().say("Thank you.")
        return Score(verdict == "yes", answer=answer, metrics={"letters": len(answer)})
