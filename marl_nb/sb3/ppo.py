"""SB3's PPO, collecting real decisions only."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecMonitor

from marl_nb.core import resources
from marl_nb.core.kinds import by_clock
from marl_nb.core.spaces import Space, check_sb3_spaces
from marl_nb.play.collector import Collector
from marl_nb.sb3 import pace, storage
from marl_nb.sb3.acting import choose, refuse_lost_normalizer, within_bounds
from marl_nb.sb3.arrays import Arrays, Rows, take
from marl_nb.sb3.buffer import DecisionBuffer
from marl_nb.sb3.callbacks import as_one
from marl_nb.sb3.distributions import LEAN
from marl_nb.sb3.networks import Network, network
from marl_nb.sb3.normalizer import Normalizer
from marl_nb.sb3.team import TeamBuffer, TeamCritic
from marl_nb.sb3.update import output_layer, update
from marl_nb.sb3.vec_env import WHAT_TO_USE, AgentVecEnv, Due

CRITIC_ROWS = 512
"""The critic values a rollout this many rows at a time, which bounds its memory on images."""


class SharedPPO(PPO):
    """One policy for every agent of an `AgentVecEnv`. It takes the arguments of `PPO`.

    `n_steps` counts environment steps per copy, and `total_timesteps` counts decisions. A step
    brings many decisions, so some defaults are not those of `PPO`. docs/sb3.md has the new ones.
    """

    rollout_buffer: DecisionBuffer  # type: ignore[assignment]
    _last_obs: Any
    _for_stock = False

    def __init__(
        self,
        policy: Any,
        env: VecEnv | None,
        learning_rate: float | Schedule | None = None,
        n_steps: int = 32,
        batch_size: int = 256,
        n_epochs: int = 10,
        gamma: float = 0.99,
        gae_lambda: float | None = None,
        *args: Any,
        discount: str = "clock",
        objective: str = "own",
        normalize_observations: bool = False,
        normalize_rewards: bool = True,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("rollout_buffer_class") or kwargs.get("rollout_buffer_kwargs"):
            raise ValueError("SharedPPO needs its own rollout buffer: leave that argument out.")
        # A sacrifice looks bad until the team is paid for it, which may be late and unannounced.
        if objective == "team" and gae_lambda is None:
            gae_lambda = 0.95
        if objective == "team" and len(args) < 4:
            kwargs.setdefault("ent_coef", 0.02)
        self.discount, self.objective = discount, objective
        self.pace: dict[str, float] = {}
        self.agent_space: Any = None
        """An agent's observation space, of which `observation_space` is the network's form."""
        self.normalize_observations = normalize_observations
        self.normalize_rewards = normalize_rewards
        if env is not None:
            env = self._wrap_env(env)  # before SB3 takes a string for a Gymnasium id
            policy = _policy_for(policy, env.observation_space)
        with warnings.catch_warnings():
            # PPO takes a rollout for n_steps * copies rows, and warns if they divide unevenly.
            warnings.filterwarnings("ignore", "You have specified a mini-batch size")
            args = n_steps, batch_size, n_epochs, gamma, gae_lambda, *args
            super().__init__(policy, env, learning_rate, *args, **kwargs)  # type: ignore[arg-type]

    @classmethod
    def for_spaces(cls, policy: Any, observations: Space, actions: Space, **settings: Any) -> Self:
        """A model for agents with these spaces, which has no environment of its own."""
        check_sb3_spaces(observations, actions)
        rows = Rows(observations, actions)
        model = cls(_policy_for(policy, rows.space), None, _init_setup_model=False, **settings)
        model.agent_space, model.observation_space = rows.seen, rows.space
        model.action_space, model.n_envs = actions, 1
        model._setup_model()
        return model

    def fits(self, observations: Space, actions: Space) -> bool:
        """Whether the model was made for agents with these spaces."""
        return Rows(observations, actions).seen == self.rows.seen and actions == self.action_space

    def snapshot(self) -> Self:
        """A copy that goes on acting as the model does now. It has no environment."""
        twin = copy.copy(self)
        twin.env = twin.ep_info_buffer = twin._last_obs = twin.seed = None
        with torch.random.fork_rng([]):
            twin._setup_model()
        twin.policy.load_state_dict(self.policy.state_dict())
        twin.normalizer = copy.deepcopy(self.normalizer)
        return twin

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
        self.by_clock = by_clock(self.discount)
        if self.objective not in ("own", "team"):
            raise ValueError(f'objective must be "own" or "team", not {self.objective!r}.')
        for name in ("n_steps", "batch_size", "n_epochs"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}.")
        team = self.objective == "team"
        self.rollout_buffer_class = TeamBuffer if team else DecisionBuffer  # type: ignore[assignment]
        # torch counts the host's cores, and crawls in a container that may use only a few.
        torch.set_num_threads(min(torch.get_num_threads(), resources.cpus()))
        pace.start(self)
        super()._setup_model()
        self._take_spaces()
        self.normalizer = Normalizer(self.observation_space)
        self.team_critic = TeamCritic(self.policy) if team else None
        if self.normalize_rewards:  # or its first guesses would drown small rewards
            output_layer(self.policy).weight.data.zero_()

        if lean := LEAN.get(type(stock := self.policy.action_dist)):
            self.policy.action_dist = lean(stock.action_dim)  # type: ignore[attr-defined]
        adam = self.policy.optimizer
        if type(adam) is torch.optim.Adam and not any(
            option in self.policy.optimizer_kwargs for option in ("fused", "foreach")
        ):  # the same arithmetic, in one call instead of ten for each parameter
            fused: dict[str, Any] = {"fused": True}
            groups = [group | fused for group in adam.param_groups]
            self.policy.optimizer = torch.optim.Adam(groups, **adam.defaults | fused)
        self._network = self.network()

    def _take_spaces(self) -> None:
        if self.env is not None:
            self.agent_space = self.env.unwrapped.rows.seen  # type: ignore[attr-defined]
        seen = self.observation_space if self.agent_space is None else self.agent_space
        self.rows = Rows(seen, self.action_space)
        self._observed: Due | None = None

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed everything. A model that has been trained gets new episodes, not its first again."""
        super().set_random_seed(resumed(seed, self.num_timesteps, self._n_updates))

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Go on with another `AgentVecEnv`, which may have another number of copies."""
        before, self.n_envs = self.n_envs, self._wrap_env(env).num_envs
        try:
            super().set_env(env, force_reset)
        except ValueError:
            self.n_envs = before
            raise
        self._take_spaces()
        self.rollout_buffer.clear()
        self._last_obs = None  # whatever `force_reset` says, as the open decisions are gone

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
        with self.recovering(), as_one(callback, progress_bar) as callback:
            return super().learn(
                total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps
            )

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Train within this block. Wherever it is broken off, training can start again."""
        try:
            with torch.enable_grad():
                yield
        except (Exception, KeyboardInterrupt):
            self._last_obs = None  # a step may be half taken, so go on with fresh episodes
            self.rollout_buffer.clear()
            parts: Any = self.policy, self.team_critic
            for part in filter(None, parts):
                states = part.optimizer.state
                if any(state.get("step") == 0 for state in states.values()):
                    states.clear()  # it was in the middle of its first step
            raise

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self.attach(self.env.unwrapped.collector)  # type: ignore[union-attr]
        return super()._setup_learn(*args, **kwargs)

    def attach(self, collector: Collector) -> None:
        """Tell the collector what this model needs in its records."""
        self.by_clock = by_clock(self.discount) and collector.has_clock
        team = self.objective == "team"
        collector.configure(gamma=self.gamma, by_clock=self.by_clock, members=team)

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int
    ) -> bool:
        """Step every copy `n_rollout_steps` times, and prepare the decisions that are complete."""
        agents: Any = env.unwrapped
        self.attach(agents.collector)
        rollout_buffer.reset()
        callback.on_rollout_start()
        for n_steps in range(n_rollout_steps):
            if self._last_obs is not agents.due:  # someone else played them, to evaluate
                self._last_obs = env.reset()
            if (due := agents.due) is not self._observed:
                rollout_buffer.abandon()
                rollout_buffer.observe(due.step, self)
            actions = clipped_actions = self.decide(due, n_steps)
            new_obs, rewards, dones, infos = env.step(actions)
            rollout_buffer.observe(agents.due.step, self)
            self._last_obs = self._observed = agents.due
            self.ep_info_buffer.extend(agents.episodes)  # type: ignore[union-attr]
            callback.update_locals(locals())
            if not callback.on_step():
                return False
        self.prepare(last=self.num_timesteps >= self._total_timesteps)
        callback.on_rollout_end()
        return True

    @torch.no_grad()
    def decide(self, due: Due, n_steps: int) -> np.ndarray:
        """Draw an action for each decision, at this step of a rollout, and keep it."""
        policy, decisions = self.policy, due.step.due
        if n_steps == 0:
            self._network = self.network()  # someone may have changed the policy meanwhile
        if policy.training:
            policy.set_training_mode(False)
        if self.use_sde:
            self._share_out_noise(decisions.copy, n_steps)
        if not decisions.number:
            return np.empty(0)
        inputs = self.inputs(due.observations, learn=True)
        distribution = self._network.distribution(obs_as_tensor(inputs, self.device), due.masks)
        drawn = distribution.sample()
        actions, log_probs = drawn.cpu().numpy(), distribution.log_prob(drawn).cpu().numpy()
        self.rollout_buffer.add(decisions.number, inputs, due.masks, actions, log_probs)
        self.num_timesteps += len(actions)
        return within_bounds(policy, actions)

    def network(self) -> Network:
        """The policy, ready for forward and backward passes."""
        return network(self.policy, critic=self.team_critic is None)

    def prepare(self, last: bool) -> None:
        """End a rollout. A handful of decisions would make a wild update: they wait for more."""
        enough = 1 if last else min(self.batch_size, self.n_steps * self.n_envs)
        if self.rollout_buffer.complete >= enough:
            self.rollout_buffer.prepare(self)

    def train(self) -> None:
        """One PPO update, under the masks that the decisions were made with."""
        buffer = self.rollout_buffer
        if not len(buffer.advantages):
            return
        self.policy.set_training_mode(True)
        pace.follow(self, buffer.rewards)
        self._update_learning_rate(self.policy.optimizer)
        unit = self._rescale_critic() if self.normalize_rewards else 1.0
        figures = update(self, unit)
        if isinstance(buffer, TeamBuffer):
            figures["value_loss"] = buffer.fit_critic(self, unit)
        for name, value in figures.items():
            self.logger.record(f"train/{name}", value)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _rescale_critic(self) -> float:
        """Move the critic to the level of the returns, and give the unit to learn the rest in.

        A level learnt by gradient steps leaks into the hidden layers, as differences between states
        that are not there. On simple_spread that made the policy worse than a random one.
        """
        buffer = self.rollout_buffer
        returns, errors = buffer.returns.astype(np.float64), buffer.advantages.astype(np.float64)
        if self.clip_range_vf is None:
            output_layer(self.team_critic or self.policy).bias.data += errors.mean()
        unit = float(max(returns.std(), errors.std(), abs(returns).mean() / 100))
        return unit if unit > 1e-20 else 1.0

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
        if isinstance(observation, Due):
            if not observation.step.due.number:
                return np.empty((0, *(self.action_space.shape or ()))), state
            rows, allowed, batched = observation.observations, observation.masks, True
        else:
            if action_masks is None and isinstance(observation, Mapping):
                action_masks = observation.get("action_mask")
            rows, allowed, batched = self.rows.one_or_many(observation, action_masks)
        actions = choose(self.policy, self.inputs(rows), allowed, deterministic)
        return actions if batched else actions.squeeze(0), state

    def inputs(self, observations: Arrays, learn: bool = False) -> Arrays:
        """Rows of observations as the networks get them. With `learn`, they count as seen."""
        if self.normalize_observations:
            return self.normalizer.scale(observations, learn)
        return observations

    @torch.no_grad()
    def value_of(self, inputs: Arrays) -> np.ndarray:
        """The critic's value of each row of `inputs`."""
        size = len(next(iter(inputs.values())) if isinstance(inputs, dict) else inputs)
        parts = (take(inputs, slice(at, at + CRITIC_ROWS)) for at in range(0, size, CRITIC_ROWS))
        return np.concatenate(
            [self._network.values(obs_as_tensor(part, self.device)) for part in parts]
        )

    def figures(self) -> dict[str, Any]:
        """What has been logged since the last dump, and the figures of the latest episodes."""
        episodes, figures = self.ep_info_buffer or (), dict(self.logger.name_to_value)
        returns, steps, decisions, agent_steps, lives = (
            sum(episode.get(name, 0) for episode in episodes)
            for name in ("r", "l", "decisions", "agent_steps", "lives")
        )
        if lives:
            figures["rollout/ep_rew_mean"] = returns / len(episodes)
            figures["rollout/ep_len_mean"] = steps / len(episodes)
            figures["rollout/active_share"] = decisions / agent_steps
            figures["rollout/life_len_mean"] = agent_steps / lives
        return figures

    def dump_logs(self, iteration: int = 0) -> None:
        """Log SB3's figures, the active share and the mean length of a life."""
        for name, value in self.figures().items():
            if name.startswith("rollout/"):
                self.logger.record(name, value)
        super().dump_logs(iteration)

    def _share_out_noise(self, copies: list[int], n_steps: int) -> None:
        """gSDE draws a noise matrix for each row. Here a copy's agents keep one between them."""
        noise: Any = self.policy.action_dist
        if n_steps == 0 or (self.sde_sample_freq > 0 and n_steps % self.sde_sample_freq == 0):
            self.policy.reset_noise(self.n_envs)
            self._noise = noise.exploration_matrices.detach()
        noise.exploration_matrices = self._noise[copies]

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # The last rollout overshoots, and a linear schedule would give a negative learning rate.
        self._current_progress_remaining = max(0.0, 1.0 - num_timesteps / total_timesteps)

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        """Write SB3's usual zip. If that fails or is interrupted, an older file stays whole."""
        stored = copy.copy(self)
        stored._for_stock = True
        with storage.writing(path) as file:
            PPO.save(stored, file, exclude, include)

    @classmethod
    def load(cls, path: Any, env: Any = None, *args: Any, **kwargs: Any) -> Self:
        """Open the zip of a `SharedPPO`, or of a stock `PPO`. Episodes start afresh."""
        kwargs["force_reset"] = False  # which would wipe out the sign of a lost VecNormalize
        model = super().load(storage.source(path), env, *args, **kwargs)
        refuse_lost_normalizer(model)
        model._last_obs = model._last_original_obs = None
        return model

    def get_parameters(self) -> dict[str, dict]:
        return storage.pack(self, super().get_parameters(), self._for_stock)

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto"
    ) -> None:
        parameters = load_path_or_dict
        if not isinstance(parameters, dict):
            file = storage.source(parameters)
            parameters = load_from_zip_file(file, load_data=False, device=device)[1]
        super().set_parameters(storage.unpack(self, parameters), exact_match, device)

    def _excluded_save_params(self) -> list[str]:
        # Nothing of ours is pickled, so a saved model does not depend on this package's layout.
        state = ["_last_obs", "_observed", "_network", "_noise", "_for_stock", "by_clock"]
        parts = ["rows", "normalizer", "team_critic", "rollout_buffer_class"]
        return super()._excluded_save_params() + state + parts


def _policy_for(policy: Any, space: Space) -> Any:
    """SB3's default network has one name for a Dict, and another for the rest. Either will do."""
    if policy in ("MlpPolicy", "MultiInputPolicy"):
        return "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    return policy


def resumed(seed: int | None, *progress: int) -> int | None:
    """The seed to go on with after so many decisions, or updates."""
    if seed is None or not any(progress):
        return seed
    return int(np.random.SeedSequence([seed, *progress]).generate_state(1)[0]) // 2
