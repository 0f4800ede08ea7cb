"""A rollout buffer that holds real decisions only, and works out advantages life by life."""

from collections import namedtuple
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from marl_nb.core.advantages import advantages
from marl_nb.core.masks import choices
from marl_nb.play.records import Outcomes, Step, joined
from marl_nb.sb3.arrays import Arrays, each, take

if TYPE_CHECKING:
    from marl_nb.sb3.ppo import SharedPPO

Outcome = namedtuple("Outcome", Outcomes._fields)  # type: ignore[misc]


class Minibatch(NamedTuple):
    """SB3's `RolloutBufferSamples`, and the masks that the decisions were made under."""

    observations: Any
    actions: torch.Tensor
    masks: torch.Tensor | None
    old_values: np.ndarray
    old_log_prob: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray


class DecisionBuffer:
    """Decisions wait here for their outcomes, over many rollouts if need be.

    After `prepare`, `observations`, `actions`, `masks`, `log_probs`, `rewards`, `values`,
    `advantages` and `returns` have one row for each decision that the next update learns from.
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
        self._arrived: list[Any] = []
        self._abandoned = 0  # the first so many rows get no more outcomes
        self.complete = 0
        """How many decisions are ready to be learned from."""
        self.reset()

    def reset(self) -> None:
        """Forget what the last update learned from, and keep what is still waiting."""
        self.outcomes = joined(Outcomes, ())
        self.observations: Arrays = None
        self.actions = self.masks = self.log_probs = self.rewards = np.empty(0)
        self.values = self.advantages = self.returns = np.empty(0)

    def abandon(self) -> None:
        """The environments were reset, so the decisions that still wait will have no outcome."""
        self._abandoned = sum(len(chunk["numbers"]) for chunk in self._chunks)

    @property
    def transitions(self) -> list[Outcome]:
        """Whose decision each row is, and what came of it."""
        return list(map(Outcome, *self.outcomes))

    def add(
        self, numbers: list[int], inputs: Arrays, masks: Any, actions: Any, log_probs: Any
    ) -> None:
        """Keep decisions that were just made."""
        masks = np.ones((len(numbers), self._choices), bool) if masks is None else masks
        made = {"inputs": inputs, "masks": masks, "actions": actions, "log_probs": log_probs}
        self._chunks.append(made | {"numbers": np.array(numbers)})

    def observe(self, step: Step, model: "SharedPPO") -> None:
        """Keep the outcomes that a step brought."""
        self._arrived.append(step.outcomes)
        self.complete += len(step.outcomes.number)

    def prepare(self, model: "SharedPPO") -> None:
        """Take out the decisions that are complete, and work out their advantages and returns."""
        outcomes = self.outcomes = joined(Outcomes, self._arrived)
        numbers = np.array(outcomes.number)
        self._take_rows(numbers)
        self.rewards, self.values = np.array(outcomes.reward), model.value_of(self.observations)

        successors = find(numbers, np.array(outcomes.previous))
        next_values = np.where(successors < 0, 0.0, self.values[successors])
        # A life that was cut off, or that goes on beyond this batch, bootstraps.
        if rows := np.flatnonzero((successors < 0) & ~np.array(outcomes.terminated)).tolist():
            observations = model.rows.observations(
                [outcomes.next_observation[row] for row in rows],
                [outcomes.step[row] + outcomes.elapsed[row] for row in rows],
                [outcomes.agent[row] for row in rows],
            )
            next_values[rows] = model.value_of(model.inputs(observations))

        elapsed = np.array(outcomes.elapsed) if model.by_clock else np.ones(len(numbers))
        self.advantages = advantages(
            self.rewards,
            self.values,
            next_values,
            elapsed,
            successors,
            model.gamma,
            model.gae_lambda,
        )
        self.returns = self.advantages + self.values

    def get(self, batch_size: int | None = None) -> Iterator[Minibatch]:
        """Shuffled minibatches of at most `batch_size`, for one epoch.

        They are of even size, since a remainder of two or three rows would get a whole step of
        the optimiser to itself.
        """
        size = len(self.advantages)
        order = np.random.permutation(size)
        batches = -(-size // (batch_size or size))

        masks = None if self.masks.all() else self.masks
        numbers = np.array([self.values, self.log_probs, self.advantages, self.returns], np.float32)
        for rows in np.array_split(order, batches):

            def tensor(column: np.ndarray, rows: np.ndarray = rows) -> torch.Tensor:
                return self._tensor(column.take(rows, axis=0))

            yield Minibatch(
                each(tensor, self.observations),
                tensor(self.actions),
                masks if masks is None else tensor(masks),
                *numbers.take(rows, axis=1),
            )

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, device=self.device)

    def _take_rows(self, numbers: np.ndarray) -> None:
        table = each(lambda *parts: np.concatenate(parts), *self._chunks)
        rows = find(numbers, table["numbers"])
        taken = take(table, rows)
        self.observations, self.actions = taken["inputs"], taken["actions"]
        self.log_probs, self.masks = taken["log_probs"], taken["masks"]
        waiting = np.ones(len(table["numbers"]), bool)
        waiting[rows] = waiting[: self._abandoned] = False
        self._chunks, self._arrived = [take(table, waiting)], []
        self.complete = self._abandoned = 0


def find(wanted: np.ndarray, column: np.ndarray) -> np.ndarray:
    """For each of `wanted`, the row of `column` that holds it, or -1."""
    order = np.argsort(column)
    rows = order[np.searchsorted(column, wanted, sorter=order).clip(max=len(column) - 1)]
    return np.where(column[rows] == wanted, rows, -1)
