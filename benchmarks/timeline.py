"""What one frame of the player costs, beside redrawing the cursor of a matplotlib timeline.

python benchmarks/timeline.py
"""

import io
import statistics
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
from matplotlib.figure import Figure

import marl_nb

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser import PLAYERS, jupyter_lab, write_notebook

FRAMES = 120

PLAYER = """
import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

import marl_nb
from marl_nb.draw.scene import SKY, Scene


class Crowd(ParallelEnv):
    def __init__(self, size):
        self.possible_agents = [f"agent_{{i}}" for i in range(size)]
        self.observation_space = lambda agent: Box(0, 1, (2,))
        self.action_space = lambda agent: Discrete(2)

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), -1
        self.awake = self.rng.random(len(self.possible_agents)) < 0.5
        observations, _, _, _, infos = self.step({{}})
        return observations, infos

    def step(self, actions):
        self.time += 1
        self.awake ^= self.rng.random(len(self.awake)) < 0.04
        self.agents = [a for a, awake in zip(self.possible_agents, self.awake) if awake]
        self.seen = dict(zip(self.agents, self.rng.random((len(self.agents), 2))))
        self.episode_over = self.time == {steps}
        flags = dict.fromkeys(self.agents, self.episode_over)
        return self.seen, dict.fromkeys(actions, 0.0), {{}}, flags, {{}}

    def scene(self):
        scene = Scene()
        for agent, position in self.seen.items():
            scene.circle(320 * position, 3, SKY, agent=agent)
        return scene


episode = marl_nb.record(Crowd({agents}))
marl_nb.show(episode)
"""

# From a key press, made as a frame begins, to the end of that frame's painting.
KEY_TO_PAINT = """async (rows, frames) => {
    const costs = [];
    while (costs.length < frames) {
        await new Promise(requestAnimationFrame);
        const began = performance.now();
        rows.dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowRight", bubbles: true}));
        await new Promise(done => setTimeout(done));
        costs.push(performance.now() - began);
    }
    return costs;
}"""


def recorded(agents, steps):
    names = {}
    exec(PLAYER.format(agents=agents, steps=steps), names)
    return names["episode"]


def matplotlib_ms(episode):
    figure, costs = Figure(figsize=(8, 5)), []
    axes = figure.subplots()
    axes.imshow(np.array([list(s) for s in episode.scripts().values()]) == "A", aspect="auto")
    cursor = axes.axvline(0)
    for now in range(15):
        began = time.process_time()
        cursor.set_xdata([now, now])
        figure.savefig(io.BytesIO(), format="png")
        costs.append(1000 * (time.process_time() - began))
    return statistics.median(costs)


def browser_seconds():
    """The CPU time of all of Chromium's processes, which includes turning frames into pixels."""
    family = psutil.Process().children(recursive=True)
    return sum(sum(process.cpu_times()[:2]) for process in family if "chrom" in process.name())


def frames(lab, agents):
    write_notebook(lab.folder / "player.ipynb", PLAYER.format(agents=agents, steps=1000))
    with lab.notebook("player.ipynb") as notebook:
        notebook.run_all()
        rows = notebook.page.locator(f"{PLAYERS} .rows")
        rows.click()
        rows.evaluate(KEY_TO_PAINT, 20)
        began = browser_seconds()
        costs = rows.evaluate(KEY_TO_PAINT, FRAMES)
        cpu = 1000 * (browser_seconds() - began) / FRAMES
    return np.median(costs), np.percentile(costs, 95), cpu


def building(episode):
    began = time.process_time()
    size = len(marl_nb.show(episode)._repr_html_())
    seconds = time.process_time() - began
    tracemalloc.start()
    marl_nb.show(episode)._repr_html_()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{size / 1e6:.2f} MB of HTML, made in {seconds:.2f} s and {peak / 1e6:.0f} MB"


if __name__ == "__main__":
    for steps in (100, 1000):
        episode = recorded(64, steps)
        print(f"64 agents, {steps} steps: {building(episode)}")
    peer = matplotlib_ms(episode)
    print(f"matplotlib, 64 agents: {peer:.0f} ms of CPU a frame, before any is sent")
    with tempfile.TemporaryDirectory() as folder, jupyter_lab(folder) as lab:
        for agents in (64, 640):
            median, slow, cpu = frames(lab, agents)
            print(
                f"{agents} agents, 1000 steps: {median:.1f} ms from key to paint (95% in "
                f"{slow:.1f} ms), {cpu:.1f} ms of CPU a frame, {peer / cpu:.1f}x matplotlib's rate"
            )
