from marl_nb.cli.course import FIRST_LESSON, copy_lessons, lessons


def test_a_learners_edits_are_kept_and_missing_lessons_come_back(tmp_path):
    folder = tmp_path / "my course" / "week 1"
    assert f"({len(lessons())} copied)" in copy_lessons(folder)
    (folder / FIRST_LESSON).write_text("mine")
    (folder / lessons()[1].name).unlink()

    summary = copy_lessons(folder)
    assert "(1 copied)" in summary
    assert f"Kept your own {FIRST_LESSON}." in summary
    assert (folder / FIRST_LESSON).read_text() == "mine"
    assert (folder / lessons()[1].name).read_bytes() == lessons()[1].read_bytes()
    assert sorted(path.name for path in folder.iterdir()) == [path.name for path in lessons()]
