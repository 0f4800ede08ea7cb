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
from marl_nb.core.lifecycle import Agent
from marl_nb.play.records import Step, Tick
from marl_nb.play.state import ADVICE
from marl_nb.sb3.arrays import Arrays, each, take
from marl_nb.sb3.buffer import DecisionBuffer, find
from marl_nb.sb3.normalizer import Normalizer
from marl_nb.sb3.update import Descent, in_units

if TYPE_CHECKING:
    from marl_nb.sb3.ppo import SharedPPO

WIDTH = 64
ROWS = 2048
"""The critic values about this many members at a time, which bounds its memory on images."""

Sighting = tuple[Agent, Any, int]
"""An agent, its observation, and the time of that."""


class View(NamedTuple):
    """A team at one time: each living agent's latest sighting, and the environment's state."""

    time: int
    members: list[Sighting]
    state: Any


class Views(NamedTuple):
    """Views as arrays. A sleeper is in many of them, and its observation is kept only once."""

    inputs: Arrays  # a row for each sighting
    rows: np.ndarray  # for each member of each view: its row of inputs,
    ages: np.ndarray  # and how long ago that was seen
    sizes: np.ndarray  # for each view
    states: np.ndarray

    def at(self, chosen: np.ndarray) -> "Views":
        sizes, ends = self.sizes[chosen], self.sizes.cumsum()[chosen]
        members = np.arange(sizes.sum()) + (ends - sizes.cumsum()).repeat(sizes)
        rows, ages = self.rows[members], self.ages[members]
        return Views(self.inputs, rows, ages, sizes, self.states[chosen])


class TeamCritic(nn.Module):
    """Encodes each member, and values the codes' mean, their sum, their number and the state.

    The mean says how most are doing, and the sum's logarithm lets one stand out in a crowd.
    """

    def __init__(self, policy: ActorCriticPolicy) -> None:
        super().__init__()
        self.space, self.normalize_images = policy.observation_space, policy.normalize_images
        self.features = policy.make_features_extractor()
        self.member = nn.Linear(self.features.features_dim + 1, WIDTH)
        self.team = nn.Linear(2 * WIDTH + 1, WIDTH)
        self.value_net = nn.Linear(WIDTH, 1)
        for parameter in self.value_net.parameters():
            nn.init.zeros_(parameter)
        self.state_weight = nn.Parameter(torch.zeros(0, WIDTH))
        self.states = Normalizer(spaces.Box(0, 1, (0,)))
        self.to(policy.device)
        self.optimizer = torch.optim.Adam(self.parameters(), eps=1e-5, fused=True)

    def forward(self, views: Views) -> torch.Tensor:
        tensor, sizes = partial(torch.as_tensor, device=self.state_weight.device), views.sizes
        inputs = each(tensor, take(views.inputs, views.rows))
        features = self.features(preprocess_obs(inputs, self.space, self.normalize_images))
        ages = tensor(np.log1p(views.ages[:, None], dtype=np.float32))
        codes = self.member(torch.cat([features, ages], dim=1)).relu_()

        teams = tensor(np.arange(len(sizes)).repeat(sizes))
        sums = codes.new_zeros(len(sizes), WIDTH).index_add_(0, teams, codes)
        counts = tensor(sizes[:, None].astype(np.float32))
        hidden = self.team(torch.cat([sums / counts, sums.log1p() / 2, counts.log()], dim=1))
        if size := len(self.state_weight):  # a long state must not drown the members
            hidden = hidden.addmm(tensor(views.states), self.state_weight, alpha=min(1, 16 / size))
        return self.value_net(hidden.tanh()).flatten()

    def read(self, views: list[View], model: "SharedPPO") -> Views:
        """The views as this critic takes them. Their states count towards its statistics."""
        members = list(chain.from_iterable(view.members for view in views))
        identities = np.fromiter(map(id, members), np.intp)
        _, firsts, rows = np.unique(identities, return_index=True, return_inverse=True)
        agents, observations, times = ([members[n][k] for n in firsts.tolist()] for k in range(3))
        inputs = model.inputs(model.rows.observations(observations, times, agents))
        sizes = np.array([len(view.members) for view in views])
        ages = np.repeat([view.time for view in views], sizes) - np.array(times)[rows]

        states = [() if view.state is None else view.state for view in views]
        size, *others = sorted(set(map(len, states)))
        if others:
            raise ValueError(f"env.state() gave {size} numbers, and also {others[-1]}. {ADVICE}")
        self._expect_states(size)
        return Views(inputs, rows, ages, sizes, self.states.scale(states, learn=True))

    def _expect_states(self, size: int) -> None:
        """A state's size is known once one is seen, and may be another in another environment."""
        if size != len(old := self.state_weight):
            self.state_weight = nn.Parameter(old.new_zeros(size, WIDTH))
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

    view: View
    numbers: list[int]
    """Those of the decisions."""
    previous: int
    """The first of the `numbers` of the turn before, in the same episode, or -1."""
    reward: float = 0.0
    elapsed: int = 0
    next_view: View | None = None
    """What it bootstraps from. None if nothing follows."""


class TeamBuffer(DecisionBuffer):
    """Gives each decision the advantage of its team's turn. `turns` lists those of an update."""

    def clear(self) -> None:
        super().clear()
        self._open: dict[int, Turn] = {}
        self._latest: dict[int, dict[Agent, Sighting]] = {}

    def reset(self) -> None:
        super().reset()
        self.turns: list[Turn] = []

    def observe(self, step: Step, model: "SharedPPO") -> None:
        due, discount = step.due, model.gamma if model.by_clock else 1.0
        numbers = iter(due.number)
        sightings = zip(due.agent, due.observation, due.step, strict=True)
        for tick in step.ticks:
            turn = self._open.get(tick.copy) if tick.time else None
            if turn:
                turn.reward += sum(tick.paid.values()) * discount**turn.elapsed
                turn.elapsed += 1
            if tick.acting:
                view = self._view(tick, dict(zip(tick.acting, sightings, strict=False)))
                previous = turn.numbers[0] if turn else -1
                self._open[tick.copy] = Turn(view, [*islice(numbers, len(tick.acting))], previous)
                if turn:
                    self._close(turn, view)
            elif tick.over or not tick.time:
                self._open.pop(tick.copy, None)
                if turn:
                    self._close(turn, _last_view(tick, turn))

    def _view(self, tick: Tick, acting: dict[Agent, Sighting]) -> View:
        latest = self._latest.setdefault(tick.copy, {})
        latest |= acting
        if len(latest) != len(tick.living):
            latest = self._latest[tick.copy] = {a: latest[a] for a in tick.living if a in latest}
        return View(tick.time, list(latest.values()), tick.state)

    def _close(self, turn: Turn, next_view: View | None) -> None:
        turn.next_view = next_view
        self._arrived.append(turn)
        self.complete += len(turn.numbers)

    def prepare(self, model: "SharedPPO") -> None:
        turns = self.turns = self._arrived
        self._take_rows(np.array([number for turn in turns for number in turn.numbers]))
        firsts, previous = np.array([(turn.numbers[0], turn.previous) for turn in turns]).T
        successors = find(firsts, previous)
        last = {n: view for n in np.flatnonzero(successors < 0) if (view := turns[n].next_view)}

        critic = model.team_critic
        assert critic
        views = self._views = critic.read([*(turn.view for turn in turns), *last.values()], model)
        parts = _split(np.arange(len(views.sizes)), 1 + len(views.rows) // ROWS)
        critic.eval()
        with torch.no_grad():
            found = torch.cat([critic(views.at(part)) for part in parts]).cpu().numpy()
        values = found[: len(turns)]
        next_values = np.where(successors < 0, 0.0, values[successors])
        next_values[list(last)] = found[len(turns) :]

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
        """Regress the critic on the turns' returns, and give its mean loss.

        It reads about as many rows as the actors do, so sleepers cost it epochs, and not time.
        """
        critic = model.team_critic
        assert critic
        turns, decisions = len(self.turns), len(self.advantages)
        epochs = max(1, round(model.n_epochs * decisions / self._views.sizes[:turns].sum()))
        order = np.concatenate([np.random.permutation(turns) for _ in range(epochs)])
        steps = min(model.n_epochs * -(-decisions // (2 * model.batch_size)), -(-len(order) // 32))

        critic.train()
        critic.optimizer.param_groups[0]["lr"] = model.policy.optimizer.param_groups[0]["lr"]
        descent, losses = Descent(critic, model.max_grad_norm), []
        with in_units(critic, unit):
            for part in _split(order, max(steps, model.n_epochs)):
                targets = self._tensor(self._targets[part] / np.float32(unit))
                loss = nn.functional.mse_loss(critic(self._views.at(part)), targets)
                loss.backward()
                descent.step()
                losses.append(loss.item())
        return float(np.mean(losses))


def _last_view(tick: Tick, turn: Turn) -> View | None:
    """What an episode's last turn bootstraps from."""
    if not (tick.cut_off and tick.members):
        return None
    if all(member.age for member in tick.members):
        return turn.view  # as for one agent that sleeps through its cut-off
    members = [(agent, seen, tick.time - age) for agent, seen, age in tick.members]
    # A state that is built from env.agents is gone or short by now, since that list is empty.
    whole = np.shape(tick.state) == np.shape(turn.view.state)
    return View(tick.time, members, tick.state if whole else turn.view.state)


def _split(rows: np.ndarray, parts: int) -> list[np.ndarray]:
    return np.array_split(rows, min(parts, len(rows)))
