"""An Inspect task whose samples each try one thing, named by their input."""

import asyncio
import contextlib
import random

from inspect_ai import Task, task
from inspect_ai.agent import as_solver, react
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import GenerateConfig, ModelOutput, get_model
from inspect_ai.scorer import Score, accuracy, includes, model_graded_qa, scorer
from inspect_ai.solver import multiple_choice, solver
from inspect_ai.tool import bash
from inspect_ai.util import sandbox


@solver
def by_input():
    choose, agent = multiple_choice(shuffle=True), as_solver(react(tools=[bash(timeout=60)]))

    async def solve(state, generate):
        match state.input_text:
            case "choose":
                state.user_prompt.text += f" {random.random()} {random.Random().random()}"
                return await choose(state, generate)
            case "shell":
                return await agent(state, generate)
            case "ramble":
                while True:
                    state = await generate(state)
            case "swallow":
                with contextlib.suppress(Exception):
                    await sandbox().exec(["no-such-interpreter"])
                return state
            case "outage":
                with contextlib.suppress(Exception):
                    await generate(state)
                return state
        return await generate(state, cache=True)

    return solve


@scorer(metrics=[accuracy()])
def second_opinion():
    async def score(state, target):
        said = await get_model().generate(f"Second opinion on {state.input_text}")
        return Score(value=said.completion.endswith("C"))

    return score


@task
def trials():
    samples = [Sample(name, id=name, target="done") for name in ("plain", "ramble", "ungraded", "outage")]
    samples += [
        Sample("choose", id="choose", choices=[*"uvwxyz"], target="A"),
        Sample("shell", id="shell", sandbox="local", files={"note.txt": "from a file"}, setup="echo set up > made.txt"),
        Sample("swallow", id="swallow", sandbox="local"),
    ]
    dataset = MemoryDataset(samples)
    dataset.shuffle()
    return Task(
        dataset,
        solver=by_input(),
        scorer=[model_graded_qa(), second_opinion()],
        config=GenerateConfig(temperature=0.25, stop_seqs=["END"]),
        message_limit=8,
    )


@task
def costly():
    return Task([Sample("x")], config=GenerateConfig(num_choices=3), cost_limit=1.0)


@task
def timed(answer="no"):
    @solver
    def stall():
        async def solve(state, generate):
            state.output = ModelOutput.from_content("", answer)
            await asyncio.Event().wait()

        return solve

    return Task([Sample("x", target="yes")], solver=stall(), scorer=includes(), time_limit=10)
