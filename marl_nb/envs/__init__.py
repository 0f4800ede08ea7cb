"""The course's environments. Each is a plain PettingZoo `ParallelEnv`."""

from marl_nb.envs.scripted import ScriptedEnv

__all__ = ["ScriptedEnv"]
