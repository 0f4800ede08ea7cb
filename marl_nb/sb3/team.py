"""The team objective: each decision answers for all that the team is paid from then on.

    V(team at t) = E[ sum over k >= 0 of gamma ** k * (the team's rewards at t + k + 1) ]

The critic sees the team and each actor only itself, as in MAPPO (Yu et al. 2021, arXiv:2103.01955).
It reads a set of agents of any size, as in MA-POCA (Cohen et al. 2021, arXiv:2111.05992), so the
dead need no placeholder, and the value of the team that they leave behind is their credit.
"""

from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import preprocess_obs
from torch import nn

from marl_nb.core.advantages import advantages
from marl_nb.play.records import Step, Tick
from marl_nb.play.state import ADVICE
from marl_nb.sb3.arrays import Arrays, each, take
from marl_nb.sb3.buffer import DecisionBuffer, find
from marl_nb.sb3.normalizer import Normalizer
from marl_nb.sb3.update import descend, in_units

if TYPE_CHECKING:
    from marl_nb.sb3.ppo import SharedPPO

WIDTH = 64

ROWS = 4096
"""The critic reads about this many members at a time, which bounds its memory on images."""


class Views(NamedTuple):
    """A team at several times. `inputs` and `ages` have a row for each member at each time."""

    inputs: Arrays
    ages: np.ndarray
    sizes: np.ndarray
    states: np.ndarray

    def at(self, times: np.ndarray) -> "Views":
        sizes, ends = self.sizes[times], np.cumsum(self.sizes)[times]
        rows = np.arange(sizes.sum()) + np.repeat(ends - np.cumsum(sizes), sizes)
        return Views(take(self.inputs, rows), self.ages[rows], sizes, self.states[times])


class TeamCritic(nn.Module):
    """Encodes each member, and values the codes' mean and maximum, their number and the state.

    The mean says how most are doing, and the maximum lets one member stand out in a crowd.
    """

    def __init__(self, policy: ActorCriticPolicy) -> None:
        super().__init__()
        self.space, self.normalize_images = policy.observation_space, policy.normalize_images
        self.features = policy.make_features_extractor()
        self.member = nn.Linear(self.features.features_dim + 2, WIDTH)
        self.team = nn.Linear(2 * WIDTH + 2, WIDTH)
        self.value_net = nn.Linear(WIDTH, 1)
        for parameter in self.value_net.parameters():
            nn.init.zeros_(parameter)
        self.state_weight = nn.Parameter(torch.zeros(0, WIDTH))
        self.states = Normalizer(spaces.Box(0, 1, (0,)))
        self.to(policy.device)
        self.optimizer = torch.optim.Adam(self.parameters(), eps=1e-5, fused=True)

    def forward(self, views: Views) -> torch.Tensor:
        tensor, sizes = partial(torch.as_tensor, device=self.state_weight.device), views.sizes
        inputs = preprocess_obs(each(tensor, views.inputs), self.space, self.normalize_images)
        codes = self.member(torch.cat([self.features(inputs), tensor(views.ages)], dim=1)).relu()
        bags = tensor(np.arange(len(codes))), codes, tensor(np.cumsum(sizes) - sizes)
        pooled = [nn.functional.embedding_bag(*bags, mode=mode) for mode in ("mean", "max")]
        counts = np.stack([np.log(sizes), 1 / sizes], axis=1, dtype=np.float32)
        hidden = self.team(torch.cat([*pooled, tensor(counts)], dim=1))
        if size := len(self.state_weight):  # a long state must not drown the members
            hidden = hidden.addmm(tensor(views.states), self.state_weight, alpha=min(1, 16 / size))
        return self.value_net(hidden.tanh()).flatten()

    def views(self, ticks: list[Tick], model: "SharedPPO") -> Views:
        """What the critic sees of each tick."""
        agents, observations, ages = zip(*chain(*(tick.members for tick in ticks)), strict=True)
        sizes = np.array([len(tick.members) for tick in ticks])
        times = np.repeat([tick.time for tick in ticks], sizes).tolist()
        inputs = model.inputs(model.rows.observations(observations, times, agents))
        asleep = np.stack([np.sign(ages), np.log1p(ages)], axis=1, dtype=np.float32)
        states = [() if tick.state is None else tick.state for tick in ticks]
        size, *others = sorted(set(map(len, states)))
        if others:
            raise ValueError(f"env.state() gave {size} numbers, and also {others[-1]}. {ADVICE}")
        self._expect_states(size)
        return Views(inputs, asleep, sizes, self.states.scale(states, learn=True))

    def _expect_states(self, size: int) -> None:
        """A state's size is known once one is seen, and may be another in another environment."""
        if size != len(self.state_weight):
            old, self.state_weight = (
                self.state_weight,
                nn.Parameter(self.state_weight.new_zeros(size, WIDTH)),
            )
            self.optimizer.state.pop(old, None)
            self.optimizer.param_groups[0]["params"] = list(self.parameters())
            self.states = Normalizer(spaces.Box(0, 1, (size,)))

    def stored(self) -> dict[str, Any]:
        """All that `restore` needs, as tensors and numbers."""
        return {
            "weights": self.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "states": self.states.state_dict(),
        }

    def restore(self, stored: dict[str, Any]) -> None:
        self._expect_states(len(stored["weights"]["state_weight"]))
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
                if tick.members and (tick.cut_off or not tick.over):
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
            parts = np.array_split(np.arange(len(ticks)), 1 + len(self._views.ages) // ROWS)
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
