"""The exercises of lesson 14: the three pieces of PPO, each checked against the library."""

# Learners are shown the answers, so those carry nothing for the type checker.
# mypy: disable-error-code="var-annotated"

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from html import escape
from itertools import groupby
from typing import Any

import numpy as np
import torch
from IPython.display import HTML

from marl_nb.core.advantages import advantages as library_advantages
from marl_nb.core.lifecycle import Lifecycle, Transition
from marl_nb.envs.scripted import ScriptedEnv
from marl_nb.exercises.base import Exercise, Wrong, expect

GAMMA = 0.5


class Piece(Exercise):
    """An exercise whose answer the rest of the lesson needs."""

    def or_ours(self, attempt: Callable) -> Callable:
        """`attempt` if it is right, and otherwise our answer. Says which."""
        name = self.answer.__name__
        if attempt is not self.answer and self.check(attempt):
            print(f"Going on with your {name}.")
            return attempt
        print(f"Going on with the course's {name}, until yours is right.")
        return self.answer


@dataclass(slots=True)
class Decision:
    """As in the notebook."""

    observation: Any
    action: int
    reward: float = 0.0
    elapsed: int = 0
    next_observation: Any = None
    terminated: bool = False


def _scripted(scripts: dict[str, str]) -> ScriptedEnv:
    return ScriptedEnv(scripts, "pool")


def _library_lives(scripts: dict[str, str]) -> list[list[Transition]]:
    """The transitions that our trainers learn from, life by life in order of birth."""
    lifecycle, closed = Lifecycle(_scripted(scripts), discount=GAMMA), []
    moment = lifecycle.reset()
    while not moment.over:
        moment = lifecycle.step(dict.fromkeys(moment.acting, 0))
        closed += moment.closed
    closed.sort(key=lambda t: (t.agent, t.step))
    lives = [list(life) for _, life in groupby(closed, lambda t: (t.agent, t.life))]
    return sorted(lives, key=lambda life: life[0].step)


def book(
    living: dict,
    observations: dict,
    rewards: dict,
    terminations: dict,
    truncations: dict,
    gamma: float,
) -> None:
    for agent, life in list(living.items()):
        decision = life[-1]
        decision.reward += gamma**decision.elapsed * rewards.get(agent, 0.0)
        decision.elapsed += 1
        decision.next_observation = observations.get(agent)
        decision.terminated = terminations.get(agent, False)
        if decision.terminated or truncations.get(agent):
            del living[agent]


def _booked_lives(scripts: dict[str, str], attempt: Callable) -> list[list[Decision]]:
    """The notebook's `play`."""
    env, lives, living = _scripted(scripts), [], {}
    observations, _ = env.reset()
    while not env.episode_over:
        for agent in env.agents:
            if agent not in living:
                lives.append(living.setdefault(agent, []))
            living[agent].append(Decision(observations[agent], 0))
        observations, rewards, terminations, truncations, _ = env.step(dict.fromkeys(env.agents, 0))
        try:
            attempt(living, observations, rewards, terminations, truncations, GAMMA)
        except KeyError as error:
            raise Wrong(
                f"At time {env.time} of {scripts}, there is no entry {error}. A dormant agent may "
                "be missing from any dict: use dict.get."
            ) from None
        except RuntimeError as error:
            if "changed size" not in str(error):
                raise
            raise Wrong("To delete from living, loop over a copy: list(living.items()).") from None
    return lives


FIELDS = {
    "elapsed": "Count every step, for every living agent, also one that is in none of the dicts.",
    "reward": "Add up all that arrives: in full on the step after the decision, times gamma on the "
    "next, and so on.",
    "terminated": "Only a termination is a death. A truncation ends the life with this left False.",
    "next_observation": "It is the latest observation: the critic will be asked what it is worth.",
}


def _test_book(attempt: Callable) -> None:
    for scripts in (
        *({"a": script} for script in ("AAU", "AAT", "AT.AAU", "AU.AAU", "AzzAU", "ArrAU")),
        {"a": "AAzrTAAU", "b": ".ArzzAzU"},
    ):
        got, right = _booked_lives(scripts, attempt), _library_lives(scripts)
        sizes, right_sizes = list(map(len, got)), list(map(len, right))
        expect(
            sizes == right_sizes,
            f"In {scripts}, the lives have {right_sizes} decisions, but yours have {sizes}. Take "
            "an agent out of living when it has either flag, and only then: a sleep ends no life.",
        )
        for ours, theirs in zip(sum(got, []), sum(right, []), strict=True):
            for field, note in FIELDS.items():
                has, should = getattr(ours, field), getattr(theirs, field)
                if field == "terminated":
                    has = bool(has)
                expect(
                    has is not None and np.allclose(has, should),
                    f"In {scripts} with gamma {GAMMA}, {theirs.agent}'s decision at time "
                    f"{theirs.step} has {field} {should} in the library, and {has} in yours. "
                    + note,
                )


def gae(life: list, values: list, next_values: list, gamma: float, lam: float) -> list[float]:
    advantages, advantage = [], 0.0
    for i in reversed(range(len(life))):
        decision = life[i]
        future = 0.0 if decision.terminated else next_values[i]
        delta = decision.reward + gamma**decision.elapsed * future - values[i]
        advantage = delta + (gamma * lam) ** decision.elapsed * advantage
        advantages.append(advantage)
    return advantages[::-1]


def _test_gae(attempt: Callable) -> None:
    for script, lam, note in (
        ("AU", 0, "A life that is cut off had a future: the TD error counts its next value."),
        ("AT", 0, "After a death there is no future, whatever the critic says."),
        ("AAAU", 0, "With lam 0, each advantage is that decision's own TD error. First to last."),
        ("AAAT", 0.5, "Go backwards, and carry gamma * lam of each advantage to the one before."),
        ("ArzU", 0, "The next value is three steps away, and each step costs one gamma."),
        ("AArzAAT", 0.5, "What is carried back over a gap pays gamma * lam for every step too."),
    ):
        (life,) = _library_lives({"a": script})
        *values, _ = guesses = [4.0, 8.0, 2.0, 6.0, 12.0][: len(life) + 1]
        right = library_advantages(
            np.array([t.reward for t in life]),
            np.array(values),
            np.where([t.terminated for t in life], 0, guesses[1:]),
            np.array([t.elapsed for t in life]),
            np.array([*range(1, len(life)), -1]),
            GAMMA,
            lam,
        )
        decisions = [
            Decision(t.observation, 0, t.reward, t.elapsed, t.next_observation, t.terminated)
            for t in life
        ]
        got = attempt(decisions, list(values), guesses[1:], GAMMA, lam)
        expect(np.shape(got) == right.shape, "Return a list, with one number for each decision.")
        expect(
            np.allclose(got, right, atol=1e-5),
            f"For {script}, with rewards {[t.reward for t in life]}, values {values}, next values "
            f"{guesses[1:]}, gamma {GAMMA} and lam {lam}, the library gets {_short(right)}, and "
            f"you get {_short(got)}. {note}",
        )


def _short(numbers: Any) -> list[float]:
    return [round(float(number), 3) for number in numbers]


def ppo_loss(
    log_probs: Any, old_log_probs: Any, advantages: Any, values: Any, targets: Any, clip: float
) -> Any:
    ratio = (log_probs - old_log_probs).exp()
    clipped = ratio.clamp(1 - clip, 1 + clip)
    policy_loss = -torch.min(ratio * advantages, clipped * advantages).mean()
    value_loss = ((values - targets) ** 2).mean()
    return policy_loss + 0.5 * value_loss


@cache
def _library_loss(rows: tuple[tuple[float, float, float], ...], clip: float) -> float:
    """The loss that SB3's PPO logs for rows of a ratio, an advantage and the critic's error."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.logger import Logger

    ratios, advantages, errors = np.array(rows).T
    size = len(rows)
    with torch.random.fork_rng(devices=[]):
        model = PPO(  # any environment will do: its buffer is filled by hand
            "MlpPolicy",
            "CartPole-v1",
            n_steps=size,
            batch_size=size,
            n_epochs=1,
            clip_range=clip,
            normalize_advantage=False,
            device="cpu",
        )
    model.set_logger(Logger(None, []))
    buffer = model.rollout_buffer
    with torch.no_grad():
        values, log_probs, _ = model.policy.evaluate_actions(torch.zeros(1, 4), torch.zeros(1))
    buffer.log_probs[:, 0] = log_probs.item() - np.log(ratios)
    buffer.advantages[:, 0], buffer.returns[:, 0] = advantages, values.item() - errors
    buffer.full = True
    model.train()
    return model.logger.name_to_value["train/loss"]


def _test_loss(attempt: Callable) -> None:
    for rows, clip, note in (
        ([(1, 2, 0)], 0.2, "Adam goes downhill, so a positive advantage must lower the loss."),
        ([(1, 2, 0), (1, 4, 0)], 0.2, "Take the mean over the decisions, not the sum."),
        ([(1.1, 2, 0)], 0.2, "The ratio is exp(log_probs - old_log_probs)."),
        ([(1.5, 2, 0)], 0.2, "A good action gains nothing past a ratio of 1 + clip."),
        ([(0.5, -2, 0)], 0.3, "A bad action gains nothing below a ratio of 1 - clip."),
        ([(1.5, -2, 0), (0.5, 1, 0)], 0.2, "A move the wrong way counts in full: take the min."),
        ([(1, 0, 3), (1, 0, -1)], 0.2, "Add half the mean of the critic's squared errors."),
        ([(1.5, 2, 0), (1.5, -3, 1)], 0.2, "Take the min for each decision, and then the mean."),
    ):
        ratios, advantages, errors = torch.tensor(rows, dtype=torch.float32).T
        old, targets = torch.full_like(ratios, -2), torch.ones_like(ratios)
        log_probs, values = (x.requires_grad_() for x in (old + ratios.log(), targets + errors))
        loss = attempt(log_probs, old, advantages, values, targets, clip)
        expect(
            torch.is_tensor(loss) and loss.numel() == 1 and loss.requires_grad,
            "Return one number, as a tensor that gradients can flow through: no .item(), no NumPy.",
        )
        right = _library_loss(tuple(rows), clip)
        expect(
            abs(loss.item() - right) < 1e-4,
            f"For ratios {_short(ratios)}, advantages {_short(advantages)}, values - targets "
            f"{_short(errors)} and clip {clip}, SB3's loss is {right:.3g}, and yours is "
            f"{loss.item():.3g}. {note}",
        )
    loss.backward()
    expect(
        all(x.grad is not None and x.grad.any() for x in (log_probs, values)),
        "The number is right, but the gradient must reach both log_probs and values.",
    )


collection = Piece(
    _test_book,
    book,
    "Loop over `list(living.items())`, and not over any of the step's dicts: time passes for "
    "sleepers too. Before you add 1 to it, `elapsed` is how late this step's reward is.",
    "Your lives are the library's, decision for decision.",
)
estimation = Piece(
    _test_gae,
    gae,
    "Start from the last decision, with an advantage of 0 to carry. `elapsed` is an exponent in "
    "both lines, and `terminated` matters only in the first.",
    "Those are the advantages that SharedPPO learns from.",
)
loss = Piece(
    _test_loss,
    ppo_loss,
    "`tensor.exp()`, `tensor.clamp(low, high)` and `torch.min(a, b)` work on each entry. Take the "
    "means last.",
    "That is Stable-Baselines3's loss, and not a word of it is about agents.",
)


def answers() -> HTML:
    """Our three pieces, folded up, so that a reader with no kernel can see the whole program."""
    return HTML(
        "".join(
            f"<details><summary>The course's <code>{piece.answer.__name__}</code></summary>"
            f"<pre>{escape(piece.source())}</pre></details>"
            for piece in (collection, estimation, loss)
        )
    )
