"""SB3's PPO, collecting real decisions only."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecMonitor

from marl_nb.core import resources
from marl_nb.core.lifecycle import Transition
from marl_nb.sb3.arrays import Arrays, from_zero, stack_observations, take
from marl_nb.sb3.buffer import DecisionBuffer
from marl_nb.sb3.callbacks import DecisionBar
from marl_nb.sb3.categorical import LeanCategorical
from marl_nb.sb3.masks import as_rows, masking
from marl_nb.sb3.normalizer import Normalizer
from marl_nb.sb3.update import update
from marl_nb.sb3.vec_env import WHAT_TO_USE, AgentVecEnv, Decisions

CRITIC_ROWS = 512
"""The critic values a rollout this many rows at a time, which bounds its memory on images."""


class SharedPPO(PPO):
    """One policy for every agent of an `AgentVecEnv`. It takes the arguments of `PPO`.

    `n_steps` counts environment steps per copy, and `total_timesteps` counts decisions. A step
    brings many decisions, so the defaults of `n_steps` and `batch_size` are not those of `PPO`.

    With `discount="decision"`, a sleep of any length costs one gamma. With `"clock"`, it costs
    one for each step. `normalize_observations` and `normalize_rewards` stand for `VecNormalize`,
    and their statistics are saved with the model.
    """

    rollout_buffer: DecisionBuffer  # type: ignore[assignment]
    _last_obs: Any

    def __init__(
        self,
        policy: Any,
        env: VecEnv | None,
        learning_rate: float | Schedule = 3e-4,
        n_steps: int = 32,
        batch_size: int = 256,
        *args: Any,
        discount: str = "decision",
        normalize_observations: bool = False,
        normalize_rewards: bool = False,
        **kwargs: Any,
    ) -> None:
        self.discount = discount
        self.normalize_observations = normalize_observations
        self.normalize_rewards = normalize_rewards
        if env is not None:
            env = self._wrap_env(env)  # before SB3 takes a string for a Gymnasium id
        with warnings.catch_warnings():
            # PPO takes a rollout for n_steps * copies rows, and warns if they divide unevenly.
            warnings.filterwarnings("ignore", "You have specified a mini-batch size")
            super().__init__(policy, env, learning_rate, n_steps, batch_size, *args, **kwargs)  # type: ignore[arg-type]

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        if not isinstance(env, VecEnv) or not isinstance(env.unwrapped, AgentVecEnv):
            raise TypeError(
                f"SharedPPO trains on an AgentVecEnv, not on {type(env).__name__}. Pass "
                "AgentVecEnv(make_env, copies=8), where make_env returns a fresh ParallelEnv."
            )
        layer = env
        while isinstance(layer, VecEnvWrapper):
            if type(layer) is not VecMonitor:
                raise TypeError(f"Take {type(layer).__name__} off. {WHAT_TO_USE}")
            layer = layer.venv
        return env

    def _setup_model(self) -> None:
        if self.discount not in ("decision", "clock"):
            raise ValueError(f'discount must be "decision" or "clock", not {self.discount!r}.')
        for name in ("n_steps", "batch_size", "n_epochs"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}.")
        if self.rollout_buffer_class not in (None, DecisionBuffer) or self.rollout_buffer_kwargs:
            raise ValueError("SharedPPO needs its own rollout buffer: leave that argument out.")
        self.rollout_buffer_class = DecisionBuffer  # type: ignore[assignment]
        # torch counts the host's cores, and crawls in a container that may use only a few.
        torch.set_num_threads(min(torch.get_num_threads(), resources.cpus()))
        super()._setup_model()
        self.normalizer = Normalizer(self.observation_space)

        if type(self.policy.action_dist) is CategoricalDistribution:
            self.policy.action_dist = LeanCategorical(self.policy.action_dist.action_dim)
        adam = self.policy.optimizer
        if type(adam) is torch.optim.Adam and not any(
            option in self.policy.optimizer_kwargs for option in ("fused", "foreach")
        ):  # the same arithmetic, in one call instead of ten for each parameter
            fused: dict[str, Any] = {"fused": True}
            groups = [group | fused for group in adam.param_groups]
            self.policy.optimizer = torch.optim.Adam(groups, **adam.defaults | fused)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "SharedPPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train on at least this many decisions. If interrupted, the model can act and learn on."""
        if self.env is None:
            raise ValueError(
                "This model has no environment. Load it with SharedPPO.load(path, "
                "env=AgentVecEnv(make_env, copies=8)), or call set_env."
            )
        bar = DecisionBar() if progress_bar else None
        if bar:
            callback = CallbackList([self._init_callback(callback), bar])
        try:
            return super().learn(
                total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps
            )
        except BaseException:
            # A step may be half taken, so the next call starts from fresh episodes.
            self._last_obs = None
            self.rollout_buffer.clear()
            if bar and hasattr(bar, "pbar"):
                bar.pbar.close()
            raise

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int
    ) -> bool:
        """Step every copy `n_rollout_steps` times, and prepare the complete transitions."""
        agents: Any = env.unwrapped
        by_clock = self.discount == "clock"
        for copy in agents.copies:
            copy.books.discount = self.gamma if by_clock else 1.0
        self.policy.set_training_mode(False)
        rollout_buffer.reset()
        callback.on_rollout_start()

        for n_steps in range(n_rollout_steps):
            if self._last_obs is not agents.decisions:  # someone else played them, to evaluate
                self._last_obs = env.reset()
            due = self._last_obs
            if not due.closed:
                rollout_buffer.abandon()
            if self.use_sde:
                self._share_out_noise(agents, n_steps)
            inputs, actions, log_probs, clipped_actions = self._decide(due)
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            rollout_buffer.add(due, inputs, actions, log_probs, new_obs)
            self._last_obs = new_obs
            self.num_timesteps += len(actions)
            self._update_info_buffer(agents.infos)  # VecMonitor's would lack our figures
            callback.update_locals(locals())
            if not callback.on_step():
                return False

        # A handful of transitions would make a wild update: they wait for the next rollout.
        enough = min(self.batch_size, n_rollout_steps * env.num_envs)
        if rollout_buffer.complete >= (enough if self.num_timesteps < self._total_timesteps else 1):
            rollout_buffer.prepare(
                self._value_of,
                self._value_after,
                self.gamma,
                self.gae_lambda,
                by_clock,
                self.normalizer if self.normalize_rewards else None,
            )
        callback.on_rollout_end()
        return True

    def train(self) -> None:
        """One PPO update, under the masks that the decisions were made with."""
        if self.rollout_buffer.transitions:
            self.policy.set_training_mode(True)
            self._update_learning_rate(self.policy.optimizer)
            for name, value in update(self).items():
                self.logger.record(f"train/{name}", value)
            self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, Any]:
        """The action for one agent's observation as the environment gives it, or for a batch.

        A mask in the observation is honoured. Pass one that came in an info as `action_masks`.
        """
        if isinstance(observation, Decisions):
            if not observation.transitions:
                return np.empty((0, *(self.action_space.shape or ()))), state
            observation, action_masks = observation.observations, observation.masks
        elif action_masks is None and isinstance(observation, Mapping):
            action_masks = observation.get("action_mask")
        masks = None if action_masks is None else as_rows(action_masks, self.action_space)
        with masking(self.policy, masks):
            actions, state = super().predict(
                self._inputs(observation), state, episode_start, deterministic
            )
        return self._in_action_space(actions), state

    def dump_logs(self, iteration: int = 0) -> None:
        """Log SB3's figures, the active share and the mean length of a life."""
        episodes = self.ep_info_buffer or ()
        decisions, agent_steps, lives = (
            sum(episode.get(name, 0) for episode in episodes)
            for name in ("decisions", "agent_steps", "lives")
        )
        if lives:
            self.logger.record("rollout/active_share", decisions / agent_steps)
            self.logger.record("rollout/life_len_mean", agent_steps / lives)
        super().dump_logs(iteration)

    def _decide(self, due: Decisions) -> tuple[Arrays, np.ndarray, np.ndarray, np.ndarray]:
        """The network's inputs, its actions, their log-probabilities, and the actions to send."""
        if not due.transitions:
            return None, np.empty(0), np.empty(0), np.empty(0)
        inputs = self._inputs(due.observations, learn=True)
        with torch.no_grad(), masking(self.policy, due.masks):
            distribution = self.policy.get_distribution(obs_as_tensor(inputs, self.device))
            drawn = distribution.sample()
            log_probs = distribution.log_prob(drawn).cpu().numpy()
        actions = drawn.cpu().numpy()
        space = self.action_space
        sent = actions.reshape(-1, *(space.shape or ()))
        if self.policy.squash_output:
            sent = self.policy.unscale_action(sent)
        elif isinstance(space, spaces.Box):
            sent = sent.clip(space.low, space.high)
        return inputs, actions, log_probs, self._in_action_space(sent)

    def _share_out_noise(self, agents: AgentVecEnv, n_steps: int) -> None:
        """gSDE draws a noise matrix for each row. Here a copy's agents keep one between them."""
        noise: Any = self.policy.action_dist
        if n_steps == 0 or (self.sde_sample_freq > 0 and n_steps % self.sde_sample_freq == 0):
            self.policy.reset_noise(agents.num_envs)
            self._noise = noise.exploration_matrices.detach()
        copy_of_row = [i for i, copy in enumerate(agents.copies) for _ in copy.books.moment.acting]
        noise.exploration_matrices = self._noise[copy_of_row]

    def _inputs(self, observations: Arrays, learn: bool = False) -> Arrays:
        inputs = from_zero(observations, self.observation_space)
        if self.normalize_observations:
            return self.normalizer.scale_observations(inputs, learn=learn)
        return inputs

    def _in_action_space(self, actions: np.ndarray) -> np.ndarray:
        space = self.action_space
        return np.asarray(actions + getattr(space, "start", 0), space.dtype)

    def _value_of(self, inputs: Arrays) -> np.ndarray:
        size = len(next(iter(inputs.values())) if isinstance(inputs, dict) else inputs)
        parts = (take(inputs, slice(at, at + CRITIC_ROWS)) for at in range(0, size, CRITIC_ROWS))
        with torch.no_grad():
            values = [self.policy.predict_values(obs_as_tensor(p, self.device)) for p in parts]
        return torch.cat(values).flatten().cpu().numpy()

    def _value_after(self, transitions: list[Transition]) -> np.ndarray:
        observations = stack_observations(
            [t.next_observation for t in transitions],
            self.observation_space,
            lambda row: (transitions[row].step + transitions[row].elapsed, transitions[row].agent),
        )
        return self._value_of(self._inputs(observations))

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # The last rollout overshoots, and a linear schedule would give a negative learning rate.
        self._current_progress_remaining = max(0.0, 1.0 - num_timesteps / total_timesteps)

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Go on with another `AgentVecEnv`, which may have another number of copies."""
        before, self.n_envs = self.n_envs, self._wrap_env(env).num_envs
        try:
            super().set_env(env, force_reset)
        except ValueError:
            self.n_envs = before
            raise

    def _excluded_save_params(self) -> list[str]:
        # Nothing of ours is pickled, so a saved model does not depend on this package's layout.
        ours = ["_last_obs", "_noise", "normalizer", "rollout_buffer_class"]
        return super()._excluded_save_params() + ours

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        normalizes = self.normalize_observations or self.normalize_rewards
        return state_dicts + ["normalizer"] * normalizes, variables
