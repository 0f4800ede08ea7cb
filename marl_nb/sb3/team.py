"""The team objective: each decision answers for all that the team is paid from then on.

    V(team at t) = E[ sum over k >= 0 of gamma ** k * (the team's rewards at t + k + 1) ]

The critic sees the team and each actor only itself, as in MAPPO (Yu et al. 2021, arXiv:2103.01955).
It reads a set of agents of any size, as in MA-POCA (Cohen et al. 2021, arXiv:2111.05992), so the
dead need no placeholder, and the value of the team that they leave behind is their credit.
"""

from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from marl_nb.core.advantages import advantages
from marl_nb.play.records import Step, Tick
from marl_nb.sb3.arrays import Arrays, take
from marl_nb.sb3.buffer import DecisionBuffer, find
from marl_nb.sb3.normalizer import Normalizer
from marl_nb.sb3.update import descend, in_units

if TYPE_CHECKING:
    from marl_nb.sb3.ppo import SharedPPO

WIDTH = 64


class Views(NamedTuple):
    """A team at several times. `inputs` and `ages` have a row for each member at each."""

    inputs: Arrays
    ages: np.ndarray
    sizes: np.ndarray
    states: np.ndarray

    def at(self, times: np.ndarray) -> "Views":
        sizes, starts = self.sizes[times], (np.cumsum(self.sizes) - self.sizes)[times]
        rows = np.arange(sizes.sum()) + np.repeat(starts - np.cumsum(sizes) + sizes, sizes)
        return Views(take(self.inputs, rows), self.ages[rows], sizes, self.states[times])


class TeamCritic(nn.Module):
    """Encodes each member, and values their mean, their number and the environment's state."""

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.space, self.normalize_images = policy.observation_space, policy.normalize_images
        self.features = policy.make_features_extractor()
        self.member = nn.Sequential(nn.Linear(self.features.features_dim + 2, WIDTH), nn.Tanh())
        self.team = nn.Sequential(nn.Linear(WIDTH + 2, WIDTH), nn.Tanh())
        self.value_net = nn.Linear(WIDTH, 1)
        self.state_net: nn.Linear | None = None
        for parameter in self.value_net.parameters():
            nn.init.zeros_(parameter)
        self.device = policy.device
        self.to(self.device)
        self.optimizer = torch.optim.Adam(self.parameters(), eps=1e-5, fused=True)
        self.states = Normalizer(spaces.Discrete(1))

    def forward(self, views: Views) -> torch.Tensor:
        def tensor(array: np.ndarray) -> torch.Tensor:
            return torch.as_tensor(array, dtype=torch.float32, device=self.device)

        inputs = obs_as_tensor(views.inputs, self.device)
        features = self.features(preprocess_obs(inputs, self.space, self.normalize_images))
        ages = tensor(np.stack([views.ages > 0, np.log1p(views.ages) / 2], axis=1))
        members = self.member(torch.cat([features, ages], dim=1))
        teams = torch.as_tensor(np.repeat(np.arange(len(views.sizes)), views.sizes))
        total = members.new_zeros(len(views.sizes), WIDTH).index_add(
            0, teams.to(self.device), members
        )
        # The root keeps a large team's sum in range, and still lets each member count.
        pooled = total / tensor(np.sqrt(views.sizes))[:, None]
        sizes = tensor(np.stack([np.log(views.sizes) / 2, 1 / views.sizes], axis=1))
        hidden = self.team[0](torch.cat([pooled, sizes], dim=1))
        if self.state_net:
            hidden = hidden + self.state_net(tensor(views.states)).tanh()
        return self.value_net(self.team[1](hidden)).flatten()

    def views(self, ticks: list[Tick], model: "SharedPPO") -> Views:
        """What the critic sees of each tick."""
        agents, observations, ages = zip(*(m for t in ticks for m in t.members), strict=True)
        sizes = np.array([len(tick.members) for tick in ticks])
        times = np.repeat([tick.time for tick in ticks], sizes)
        inputs = model.inputs(model.rows.observations(observations, times.tolist(), agents))
        lengths = {0 if tick.state is None else len(tick.state) for tick in ticks}
        if self.state_net is None and max(lengths):
            self._see_states(max(lengths))
        if self.state_net is None:
            return Views(inputs, np.array(ages), sizes, np.empty((len(ticks), 0)))
        known = {self.state_net.in_features}
        if lengths != known or not np.isfinite(states := np.array([t.state for t in ticks])).all():
            raise ValueError(
                "The team's critic needs env.state() to give finite numbers, and always as many. "
                f"It gave {' and '.join(map(str, sorted(lengths | known)))} of them."
            )
        return Views(inputs, np.array(ages), sizes, self.states.scale(states, learn=True))

    def _see_states(self, size: int) -> None:
        self.state_net = nn.Linear(size, WIDTH, device=self.device)
        self.states = Normalizer(spaces.Box(-np.inf, np.inf, (size,)))
        self.optimizer.add_param_group({"params": list(self.state_net.parameters())})

    def stored(self) -> dict[str, Any]:
        """All that `restore` needs, as tensors and numbers."""
        parts = {"weights": self, "optimizer": self.optimizer, "states": self.states}
        return {name: part.state_dict() for name, part in parts.items()}  # type: ignore[attr-defined]

    def restore(self, stored: dict[str, Any]) -> None:
        if self.state_net is None and "state_net.weight" in stored["weights"]:
            self._see_states(stored["weights"]["state_net.weight"].shape[1])
        self.load_state_dict(stored["weights"])
        self.optimizer.load_state_dict(stored["optimizer"])
        self.states.load_state_dict(stored["states"])


@dataclass(slots=True)
class Turn:
    """The team's transition: from a time at which some of it decide, to the next such time."""

    tick: Tick
    numbers: list[int]
    previous: int
    """The first of the `numbers` of the turn before, in the same episode."""
    reward: float = 0.0
    elapsed: int = 0
    next_tick: Tick | None = None
    """What it bootstraps from. None once the episode is terminated."""


class TeamBuffer(DecisionBuffer):
    """Gives each decision the advantage of its team's turn. `turns` lists those of an update."""

    def clear(self) -> None:
        super().clear()
        self._open: dict[int, Turn] = {}

    def reset(self) -> None:
        super().reset()
        self.turns: list[Turn] = []

    def observe(self, step: Step, model: "SharedPPO") -> None:
        numbers, lateness = iter(step.due.number), model.gamma if model.by_clock else 1.0
        for tick in step.ticks:
            turn = self._open.pop(tick.copy, None)
            if turn and tick.time:
                turn.reward += sum(tick.paid.values()) * lateness**turn.elapsed
                turn.elapsed += 1
                if not (tick.acting or tick.over):
                    self._open[tick.copy] = turn
                    continue
                if tick.cut_off or not tick.over:
                    # As for one agent, a cut-off that nobody sees bootstraps from the decision.
                    seen = any(member.age == 0 for member in tick.members)
                    turn.next_tick = tick if seen else turn.tick
                self._arrived.append(turn)
                self.complete += len(turn.numbers)
            if tick.acting:
                previous = turn.numbers[0] if turn and tick.time else -1
                self._open[tick.copy] = Turn(tick, [*islice(numbers, len(tick.acting))], previous)

    def prepare(self, model: "SharedPPO") -> None:
        turns = self.turns = self._arrived
        self._take_rows(np.array([number for turn in turns for number in turn.numbers]))
        firsts, previous = np.array([(turn.numbers[0], turn.previous) for turn in turns]).T
        successors = find(firsts, previous)
        rows = [row for row in np.flatnonzero(successors < 0) if turns[row].next_tick]
        ticks: list[Any] = [turn.tick for turn in turns] + [turns[row].next_tick for row in rows]
        assert model.team_critic
        self._views = model.team_critic.views(ticks, model)
        with torch.no_grad():
            parts = np.array_split(np.arange(len(ticks)), 1 + len(self._views.ages) // 4096)
            found = torch.cat([model.team_critic(self._views.at(p)) for p in parts if len(p)])
        values, beyond = np.split(found.cpu().numpy(), [len(turns)])
        next_values = np.where(successors < 0, 0.0, values[successors])
        next_values[rows] = beyond

        rewards = np.array([turn.reward for turn in turns])
        elapsed = np.array([turn.elapsed if model.by_clock else 1 for turn in turns])
        gains = advantages(
            rewards, values, next_values, elapsed, successors, model.gamma, model.gae_lambda
        )
        self._targets = gains + values
        sizes = [len(turn.numbers) for turn in turns]
        self.rewards, self.values, self.advantages, self.returns = (
            np.repeat(column, sizes) for column in (rewards, values, gains, self._targets)
        )

    def fit_critic(self, model: "SharedPPO", unit: float) -> float:
        """Regress the critic on the turns' returns, in as many steps as the actors take."""
        critic: Any = model.team_critic
        parameters, losses = list(critic.parameters()), []
        for group in critic.optimizer.param_groups:
            group["lr"] = model.policy.optimizer.param_groups[0]["lr"]
        batches = min(len(self.turns), -(-len(self.advantages) // model.batch_size))
        targets = self._tensor(self._targets / np.float32(unit))
        with in_units(critic, unit):
            for _ in range(model.n_epochs):
                for times in np.array_split(np.random.permutation(len(self.turns)), batches):
                    loss = nn.functional.mse_loss(critic(self._views.at(times)), targets[times])
                    descend(loss, parameters, critic.optimizer, model.max_grad_norm)
                    losses.append(loss.item())
        return float(np.mean(losses))
