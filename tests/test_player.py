from xml.etree import ElementTree

import numpy as np
import pytest
from oracle import both_styles, every_case
from PIL import Image

from marl_nb import record, show
from marl_nb.envs import ScriptedEnv, TrackingEnv

NASTY = '<b>&"'


def texts(document):
    return [e.text for e in ElementTree.fromstring(document).iter() if e.tag.endswith("text")]


class Filmed(ScriptedEnv):
    render_mode = "rgb_array"

    def render(self):
        return np.full((600, 1200, 3), 60 * self.time, np.uint8)


@every_case
@both_styles
def test_the_timeline_tells_the_script_back(scripts, style):
    told = record(ScriptedEnv(scripts, style)).scripts()
    # An agent that is dormant at the end is ended with the episode.
    assert told == {a: s[:-1] + s[-1].replace("r", scripts["a"][-1]) for a, s in scripts.items()}


def test_a_dormant_step_is_shown_with_its_transition():
    player = show(record(ScriptedEnv({"b": "AU", "a": "AArrzAT..AU"})))
    player.pick.value, player.time.value = 1, 3
    assert "a is dormant" in player.details.value
    assert (
        "life 0, decided at time 1, reward 3 in all, decides again at time 5"
        in player.details.value
    )
    assert "nan" not in player.details.value
    player.time.value = 6
    assert "terminated at time 6" in player.details.value
    player.time.value = 7
    assert "a is absent" in player.details.value
    assert "decided" not in player.details.value


@pytest.mark.parametrize("env", [TrackingEnv(), Filmed({"a": "AAAU"})])
def test_the_scene_follows_the_slider(env):
    player = show(record(env))
    before = player.scene.value, player.marks.value, player.rows.value
    player.time.value = 2
    assert player.scene.value != before[0]
    assert player.marks.value != before[1]
    assert player.rows.value == before[2]
    assert "dormant" in texts(player.picture())


def test_ids_stay_text():
    player = show(record(ScriptedEnv({NASTY: "AAU", "bell\a": "AT", (1, 2): "AzU"})))
    assert {NASTY, "(1, 2)"} <= set(texts(player.picture()))
    assert "<b>" not in player.details.value + player.rows.value


def test_many_agents_are_shown_a_page_at_a_time():
    player = show(record(ScriptedEnv({f"n{i}": "AU" for i in range(640)})), agent="n100")
    assert "n100" in texts(player.rows.value)
    assert "n0" not in texts(player.rows.value)
    player.page.value = 608
    assert "n639" in texts(player.rows.value)
    assert "n608 is acting" in player.details.value


def test_show_says_what_it_takes():
    with pytest.raises(TypeError, match=r"show\(record\(env\)\)"):
        show(TrackingEnv())


@pytest.mark.parametrize("env", [TrackingEnv(max_cycles=3), Filmed({"a": "AAAU"})])
def test_a_gif_has_a_frame_for_each_time(env, tmp_path):
    record(env).save_gif(tmp_path / "episode.gif")
    assert Image.open(tmp_path / "episode.gif").n_frames == 4
