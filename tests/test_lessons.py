"""What every saved lesson has. nbval runs them; this reads them as a visitor to the site would."""

import re
from xml.etree import ElementTree

import nbformat
import pytest

from marl_nb.cli.course import lessons

LESSONS = lessons()
every_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


def cells(path, kind):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == kind]


def test_there_are_twelve_in_order():
    assert [path.name[:2] for path in LESSONS] == [f"{number:02}" for number in range(12)]


@every_lesson
def test_it_opens_with_its_question_and_ends_with_a_way_on(path):
    first, *_, last = (cell.source for cell in cells(path, "markdown"))
    assert re.match(rf"# {path.name[:2]} · .+\n\n\*\*.+\?.*\*\*", first)
    assert "minutes" in first
    assert "## What to remember" in last
    for following in LESSONS[LESSONS.index(path) + 1 :][:1]:
        assert f"({following.name})" in last


@every_lesson
def test_its_links_lead_to_lessons(path):
    prose = "\n".join(cell.source for cell in cells(path, "markdown"))
    links = re.findall(r"\]\((?!https://|#)([^)#]+)", prose)
    assert set(links) <= {lesson.name for lesson in LESSONS}  # docs/ is not copied with them


@every_lesson
def test_it_asserts_its_claims_in_short_cells_and_has_exercises(path):
    sources = [cell.source for cell in cells(path, "code")]
    assert any("assert " in source or "claim(" in source for source in sources)
    assert sum(len(source.splitlines()) <= 8 for source in sources) > len(sources) / 2
    exercises = re.findall(r"exercises\.\w+\.check\(", "\n".join(sources))
    assert len(exercises) >= 2 or path == LESSONS[0]


@every_lesson
def test_it_is_saved_with_clean_outputs_and_pictures(path):
    code = cells(path, "code")
    outputs = [output for cell in code for output in cell.outputs]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]
    shown = [output.get("data", {}) for output in outputs]
    assert re.search("image/(png|svg|gif)", repr(shown))
    for data in shown:
        if "image/svg+xml" in data:
            assert ElementTree.fromstring(data["image/svg+xml"]).tag.endswith("svg")
        data.pop("image/png", None)
    private = r"/(?:home|Users|root|work|tmp)/|site-packages| at 0x|\\x1b"
    assert re.findall(private, repr(outputs)) == []
    assert path.stat().st_size < 600_000
