"""A program that runs one framework's agent, as its own docs set it up, and prints the answers.

Arguments: FRAMEWORK. It reads the endpoint's variables from stdin, as one line of JSON.
"""

import json
import os
import sys

from pydantic import BaseModel

ASK = "Add 2 and 3."


class Sum(BaseModel):
    total: int


def add(a: int, b: int) -> int:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return a + b


def openai_agents(model):
    from agents import Agent, Runner, function_tool

    def run(**typed):
        return Runner.run_sync(Agent(name="adder", tools=[function_tool(add)], **typed), ASK).final_output

    return run(), run(output_type=Sum).total


def pydantic_ai(model):
    from pydantic_ai import Agent

    def run(**typed):
        return Agent(f"openai:{model}", tools=[add], **typed).run_sync(ASK).output

    return run(), run(output_type=Sum).total


def smolagents(model):
    from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool

    def run(kind, **typed):
        return kind([tool(add)], OpenAIModel(model), max_steps=3, verbosity_level=-1, **typed).run(ASK)

    return run(ToolCallingAgent), run(CodeAgent), run(CodeAgent, use_structured_outputs_internally=True)


def langgraph(model):
    from langchain.agents import create_agent
    from langchain.agents.structured_output import ProviderStrategy

    def run(**typed):
        return create_agent(f"openai:{model}", [add], **typed).invoke({"messages": [("user", ASK)]})

    typed = (run(response_format=kind)["structured_response"].total for kind in (Sum, ProviderStrategy(Sum)))
    return run()["messages"][-1].text, *typed


if __name__ == "__main__":
    os.environ.update(json.loads(input()))
    print(json.dumps([str(answer) for answer in globals()[sys.argv[1]](os.environ["OPENAI_MODEL"])]))
