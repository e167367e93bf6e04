"""An environment for the API that verifiers had before v1."""

from verifiers.envs.singleturn_env import SingleTurnEnv


def load_environment():
    return SingleTurnEnv()
