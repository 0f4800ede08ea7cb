"""Every lesson in JupyterLab in Chromium, with every control moved."""

import os
import shutil

import nbformat
import pytest
from browser import dead_controls, find_chromium, jupyter_lab

from marl_nb.cli.course import lessons

pytestmark = pytest.mark.full

NASTY = '<b>&"'
SCRATCH = {
    "ids.ipynb": f"""
import marl_nb
from marl_nb.envs import ScriptedEnv
marl_nb.show(marl_nb.record(ScriptedEnv({{{NASTY!r}: "AAzAU", "b": ".AT"}})))
""",
    "broken.ipynb": """
import ipywidgets
slider = ipywidgets.IntSlider(description="broken")
slider.observe(lambda change: 1 / 0, "value")
ipywidgets.VBox([slider, ipywidgets.HTML("still")])
""",
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if not find_chromium():
        reason = "Chromium is not on PATH. Install it, or set CHROMIUM to its executable."
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    folder = tmp_path_factory.mktemp("lessons")
    for lesson in lessons():
        shutil.copy(lesson, folder)
    metadata = nbformat.read(lessons()[0], 4).metadata
    for name, source in SCRATCH.items():
        cells = [nbformat.v4.new_code_cell(source)]
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), folder / name)
    with jupyter_lab(folder) as running:
        yield running


@pytest.mark.parametrize("lesson", lessons(), ids=lambda path: path.stem)
def test_every_control_changes_the_picture(lab, lesson):
    with lab.notebook(lesson.name) as notebook:
        notebook.run_all()
        assert notebook.errors() == []
        assert notebook.widgets() or notebook.page.locator(".jp-OutputArea img").count()
        for widget in notebook.widgets():
            assert dead_controls(notebook, widget) == []
        assert notebook.errors() == []


def test_agent_ids_show_as_text(lab):
    with lab.notebook("ids.ipynb") as notebook:
        notebook.run_all()
        (player,) = notebook.widgets()
        assert NASTY in player.locator("svg text").all_text_contents()
        assert f"{NASTY} is acting" in player.inner_text()
        assert player.locator("option").first.text_content() == NASTY
        assert player.locator("b").count() == 0


def test_a_broken_callback_would_be_noticed(lab):
    with lab.notebook("broken.ipynb") as notebook:
        notebook.run_all()
        assert notebook.errors() == []
        assert len(dead_controls(notebook, *notebook.widgets())) == 1
        assert notebook.errors() != []
