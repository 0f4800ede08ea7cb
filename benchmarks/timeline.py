"""What one frame of the player costs, beside redrawing the cursor of a matplotlib timeline.

python benchmarks/timeline.py
"""

import io
import statistics
import sys
import tempfile
import time
from pathlib import Path

import nbformat
import numpy as np
from matplotlib.figure import Figure

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser import jupyter_lab

STEPS, FRAMES = 1000, 40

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


player = marl_nb.show(marl_nb.record(Crowd({agents})))
player
"""

# From a key press on the slider to the first paint after the last part of the frame has arrived.
SLIDER_TO_SCREEN = """async (player) => {
    const scene = player.querySelector('svg[aria-label="The scene"]').parentNode;
    const drawn = new Promise(done => new MutationObserver(done).observe(scene, {childList: true}));
    const began = performance.now();
    player.querySelector('.noUi-handle').dispatchEvent(
        new KeyboardEvent('keydown', {key: 'ArrowRight', bubbles: true}));
    await drawn;
    await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - began;
}"""


def median_ms(frame):
    costs = []
    for number in range(1, FRAMES + 1):
        began = time.process_time()
        frame(number * STEPS // FRAMES)
        costs.append(1000 * (time.process_time() - began))
    return statistics.median(costs)


def in_kernel(source):
    """Milliseconds a frame, for the player and for one reused matplotlib figure."""
    names = {}
    exec(source, names)
    player, figure = names["player"], Figure(figsize=(8, 5))
    axes = figure.subplots()
    axes.imshow(np.array([list(s) for s in player.scripts.values()]) == "A", aspect="auto")
    cursor = axes.axvline(0)

    def redraw(now):
        cursor.set_xdata([now, now])
        figure.savefig(io.BytesIO(), format="png")

    return median_ms(lambda now: setattr(player.time, "value", now)), median_ms(redraw)


def in_browser(source):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)], metadata=kernel)
    with tempfile.TemporaryDirectory() as folder:
        nbformat.write(notebook, Path(folder, "player.ipynb"))
        with jupyter_lab(folder) as lab, lab.notebook("player.ipynb") as page:
            page.run_all()
            (player,) = page.widgets()
            player.scroll_into_view_if_needed()
            return statistics.median(player.evaluate(SLIDER_TO_SCREEN) for _ in range(FRAMES))


if __name__ == "__main__":
    for agents in (64, 640):
        source = PLAYER.format(agents=agents, steps=STEPS)
        ours, peer = in_kernel(source)
        print(
            f"{agents} agents: {ours:.2f} ms in the kernel (matplotlib {peer:.0f} ms, "
            f"{peer / ours:.0f}x), {in_browser(source):.0f} ms from slider to screen"
        )
