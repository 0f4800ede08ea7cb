"""Memory over ten times the capacity, and the time of a draw, beside RLlib's own buffer.

    python benchmarks/replay_memory.py

First the two buffers alone, fed the same episodes. Then ours with images, and a whole process
that trains.
"""

import gc
import time
import tracemalloc

import numpy as np
import psutil
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.utils.replay_buffers import MultiAgentPrioritizedEpisodeReplayBuffer

from marl_nb import rllib
from marl_nb.envs import HouseholdEnv
from marl_nb.rllib.replay import ReplayBuffer

CAPACITY, LENGTH, BATCH = 1200, 24, 128
PIXELS = 84 * 84 * 3
AGENTS = ("heat_pump", "battery")


def episode(rng: np.random.Generator, images: bool = False) -> MultiAgentEpisode:
    def seen() -> np.ndarray:  # as the adapter hands it on
        if images:
            return rng.integers(256, size=PIXELS).astype(np.float32) / 255
        return rng.random(7, np.float32)

    return MultiAgentEpisode(
        observations=[{a: seen() for a in AGENTS} for _ in range(LENGTH + 1)],
        actions=[dict.fromkeys(AGENTS, 1)] * LENGTH,
        rewards=[{a: rng.random() for a in AGENTS} for _ in range(LENGTH)],
        terminateds=dict.fromkeys([*AGENTS, "__all__"], True),
        agent_module_ids={a: a for a in AGENTS},
        len_lookback_buffer=0,
    ).to_numpy()


def alone(kind: type) -> tuple[list[float], float]:
    """The megabytes held after each capacity's worth of steps, and milliseconds for a draw."""
    rng = np.random.default_rng(0)

    def replay() -> None:
        (buffer.draw if kind is ReplayBuffer else buffer.sample)(BATCH, beta=0.4)
        for agent in AGENTS:
            buffer.update_priorities(rng.random(BATCH), agent)

    kind(CAPACITY).add([episode(rng)])  # whatever is imported on first use
    tracemalloc.start()
    buffer, held = kind(CAPACITY, alpha=0.6), []
    for _ in range(10):
        for _ in range(CAPACITY // LENGTH):
            buffer.add([episode(rng)])
        replay()
        buffer.get_metrics()
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0] / 1e6)
    tracemalloc.stop()
    start = time.process_time()
    for _ in range(30):
        replay()
    return held, (time.process_time() - start) / 30 * 1000


def with_images(capacity: int) -> float:
    """The bytes held for each stored transition's pixel, when the buffer is full."""
    rng = np.random.default_rng(0)
    tracemalloc.start()
    buffer = ReplayBuffer(capacity)
    for _ in range(capacity // LENGTH + 1):
        buffer.add([episode(rng, images=True)])
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held / len(buffer) / PIXELS


def training() -> list[float]:
    """This process's resident megabytes after each capacity's worth of steps."""
    with rllib.session():
        algo = (
            rllib.dqn_config(HouseholdEnv, policy_of=lambda agent: agent, capacity=CAPACITY)
            .env_runners(num_envs_per_env_runner=4, rollout_fragment_length=12)
            .training(training_intensity=8)
            .reporting(min_sample_timesteps_per_iteration=CAPACITY)
            .build_algo()
        )
        held = []
        for _ in range(10):
            algo.train()
            gc.collect()
            held.append(psutil.Process().memory_info().rss / 1e6)
    return held


def growth(held: list[float]) -> str:
    return f"{held[0]:.2f} MB when full, {held[-1]:.2f} MB at ten times ({held[-1] / held[0]:.2f}x)"


if __name__ == "__main__":
    ours, our_time = alone(ReplayBuffer)
    theirs, their_time = alone(MultiAgentPrioritizedEpisodeReplayBuffer)
    print(f"our buffer:     {growth(ours)}; {our_time:.2f} ms to draw and update")
    print(f"RLlib's buffer: {growth(theirs)}; {their_time:.2f} ms")
    print(
        f"ours over RLlib's: memory {ours[-1] / theirs[-1]:.2f}, time {our_time / their_time:.3f}"
    )
    for capacity in (CAPACITY // 10, CAPACITY):
        print(f"images, capacity {capacity}: {with_images(capacity):.2f} bytes a pixel")
    print(f"training:       {growth(training())}")
