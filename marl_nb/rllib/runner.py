"""An env runner whose metrics speak of agents, where RLlib knows only their lives."""

from collections import defaultdict, deque
from typing import Any

from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from marl_nb.rllib.quiet import quieten

Tally = tuple[defaultdict[str, float], defaultdict[str, int]]
"""One episode's return, and number of decisions, by agent."""


class Runner(MultiAgentEnvRunner):
    """Adds up all the lives of an agent. Of lives with one name, RLlib would keep only the last."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        quieten()  # a remote runner is a process of its own
        super().__init__(*args, **kwargs)
        self._running_tallies: dict[str, Tally] = {}
        self._finished_tallies: deque[Tally] = deque()

    def sample(self, **kwargs: Any) -> list[MultiAgentEpisode]:
        try:
            fragments = super().sample(**kwargs)
        except RuntimeError as error:
            if error.args or error.__cause__ is None:
                raise
            raise error.__cause__ from None  # RLlib hides the environment's error in an empty one
        earlier, self._running_tallies = self._running_tallies, {}
        for fragment in fragments:
            returns, steps = earlier.get(fragment.id_) or (defaultdict(float), defaultdict(int))
            for life, part in fragment.agent_episodes.items():
                returns[str(life)] += part.get_return()
                steps[str(life)] += len(part)
            if fragment.is_done:
                self._finished_tallies.append((returns, steps))
            else:
                self._running_tallies[fragment.id_] = returns, steps
        return fragments

    def _log_episode_metrics(
        self, length: int, ret: float, sec: float, agents: Any, modules: Any, agent_steps: Any
    ) -> None:
        returns, steps = self._finished_tallies.popleft()
        super()._log_episode_metrics(length, ret, sec, dict(returns), modules, dict(steps))
