"""RLlib, for agents that come and go. docs/rllib.md is the manual."""

from importlib.util import find_spec

if find_spec("ray") is None:
    raise ModuleNotFoundError(
        'marl_nb.rllib needs Ray, which is not installed. Run: pip install "ray[rllib]~=2.61.0" '
        "(Ray has no build for Intel Macs.)",
        name="ray",
    )

from marl_nb.rllib.acting import load_policy
from marl_nb.rllib.dqn import dqn_config
from marl_nb.rllib.ppo import ppo_config
from marl_nb.rllib.session import Session, session

__all__ = ["Session", "dqn_config", "load_policy", "ppo_config", "session"]
