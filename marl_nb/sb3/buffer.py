"""A rollout buffer that holds real decisions only, and works out advantages life by life."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from marl_nb.core.lifecycle import Agent, Transition
from marl_nb.sb3.arrays import Arrays, each, take
from marl_nb.sb3.masks import choices
from marl_nb.sb3.normalizer import Normalizer
from marl_nb.sb3.vec_env import Decisions


class Minibatch(NamedTuple):
    """SB3's `RolloutBufferSamples`, and the masks that the decisions were made under."""

    observations: Any
    actions: torch.Tensor
    old_values: torch.Tensor
    old_log_prob: torch.Tensor
    advantages: torch.Tensor
    returns: torch.Tensor
    masks: torch.Tensor | None


class DecisionBuffer:
    """Decisions wait here until their transitions are complete, over many rollouts if need be.

    After `prepare`, `transitions` lists what the next update learns from, and `observations`,
    `actions`, `masks`, `log_probs`, `rewards`, `values`, `advantages` and `returns` have one row
    for each of them.
    """

    def __init__(
        self,
        n_steps: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device,
        **unused: Any,
    ) -> None:
        self.device = device
        self._choices = sum(choices(action_space))
        self.clear()

    def clear(self) -> None:
        """Forget everything."""
        self._chunks: list[dict[str, Arrays]] = []
        self._rows: dict[Transition, int] = {}  # where each waiting decision is, in the chunks
        self._size = 0
        self._complete: list[Transition] = []
        self._episodes: list[int] = []  # the episode of each complete transition
        self._running: dict[tuple[int, Agent], float] = {}
        self.reset()

    def reset(self) -> None:
        """Forget what the last update learned from, and keep what is still waiting."""
        self.transitions: list[Transition] = []
        self.observations: Arrays = None
        self.actions = self.masks = self.log_probs = self.rewards = np.empty(0)
        self.values = self.advantages = self.returns = np.empty(0)

    def abandon(self) -> None:
        """Forget the decisions that will never have an outcome, because of a reset."""
        self._rows = {t: self._rows[t] for t in self._complete}
        self._running.clear()

    @property
    def complete(self) -> int:
        """How many transitions are ready to be learned from."""
        return len(self._complete)

    def add(
        self, due: Decisions, inputs: Arrays, actions: Any, log_probs: Any, after: Decisions
    ) -> None:
        """Keep one step: the decisions that were `due`, and what was completed `after` them."""
        if size := len(due.transitions):
            masks = np.ones((size, self._choices), bool) if due.masks is None else due.masks
            self._chunks.append(
                {"inputs": inputs, "actions": actions, "log_probs": log_probs, "masks": masks}
            )
            self._rows.update(zip(due.transitions, count(self._size)))
            self._size += size
        for episode, closed in after.closed:
            self._complete += closed
            self._episodes += [episode] * len(closed)

    def prepare(
        self,
        value_of: Callable[[Arrays], np.ndarray],
        value_after: Callable[[list[Transition]], np.ndarray],
        gamma: float,
        gae_lambda: float,
        by_clock: bool,
        normalizer: Normalizer | None,
    ) -> None:
        """Take out the complete transitions, and work out their advantages and returns."""
        transitions = self.transitions = self._complete
        owners = list(zip(self._episodes, [t.agent for t in transitions], strict=True))
        self._complete, self._episodes = [], []
        self._take_rows()

        discounts = [gamma**t.elapsed for t in transitions] if by_clock else [gamma] * len(owners)
        self.rewards = np.array([t.reward for t in transitions])
        if normalizer:
            returns = self._running_returns(owners, discounts)
            self.rewards = normalizer.scale_rewards(self.rewards, returns)

        self.values = value_of(self.observations)
        successors = _successors(transitions, owners)
        next_values = np.where(np.array(successors) < 0, 0.0, self.values[successors])
        loose = [i for i, row in enumerate(successors) if row < 0 and not transitions[i].terminated]
        if loose:  # cut off, or going on beyond this batch
            next_values[loose] = value_after([transitions[i] for i in loose])

        surprises = self.rewards + np.array(discounts) * next_values - self.values
        advantages = [*surprises.tolist(), 0.0]  # the last entry serves those with no successor
        for row in reversed(range(len(transitions))):
            advantages[row] += discounts[row] * gae_lambda * advantages[successors[row]]
        self.advantages = np.array(advantages[:-1], np.float32)
        self.returns = self.advantages + self.values

    def get(self, batch_size: int | None = None) -> Iterator[Minibatch]:
        """Shuffled minibatches of at most `batch_size`, for one epoch.

        They are of even size, since a remainder of two or three rows would get a whole step of
        the optimiser to itself.
        """
        size = len(self.transitions)
        order = np.random.permutation(size)
        batches = -(-size // (batch_size or size))

        def split(column: Arrays) -> Iterable[Any]:
            if isinstance(column, dict):
                parts = zip(*map(split, column.values()), strict=True)
                return (dict(zip(column, part, strict=True)) for part in parts)
            if column.nbytes > 2**24:  # images: never a second copy of them all
                return (self._tensor(column[rows]) for rows in np.array_split(order, batches))
            return self._tensor(column[order]).tensor_split(batches)

        columns = self.observations, self.actions, self.values, self.log_probs
        masks = [None] * batches if self.masks.all() else split(self.masks)
        return map(Minibatch, *map(split, (*columns, self.advantages, self.returns)), masks)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, device=self.device)

    def _take_rows(self) -> None:
        table = each(lambda *parts: np.concatenate(parts), *self._chunks)
        taken = take(table, np.array([self._rows.pop(t) for t in self.transitions]))
        self.observations, self.actions = taken["inputs"], taken["actions"]
        self.log_probs, self.masks = taken["log_probs"], taken["masks"]
        self._chunks = [take(table, np.array(list(self._rows.values()), int))]
        self._rows = dict(zip(self._rows, count()))
        self._size = len(self._rows)

    def _running_returns(self, owners: list[Any], discounts: list[float]) -> np.ndarray:
        """Each life's discounted sum of the rewards so far, whose spread scales the rewards."""
        returns = []
        for t, owner, discount in zip(self.transitions, owners, discounts, strict=True):
            returns.append(self._running.pop(owner, 0.0) * discount + t.reward)
            if not (t.terminated or t.truncated):
                self._running[owner] = returns[-1]
        return np.array(returns)


def _successors(transitions: list[Transition], owners: list[Any]) -> list[int]:
    """For each transition, the row of the next one in the same life, or -1 if it is not here."""
    successors = [-1] * len(transitions)
    latest: dict[Any, int] = {}
    for row, (t, owner) in enumerate(zip(transitions, owners, strict=True)):
        previous = latest.pop(owner, None)
        if previous is not None:
            successors[previous] = row
        if not (t.terminated or t.truncated):
            latest[owner] = row
    return successors
