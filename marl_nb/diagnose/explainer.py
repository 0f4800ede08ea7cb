"""`explain`: from an exception or a pasted traceback to its real cause."""

import re
import traceback
from dataclasses import dataclass

from marl_nb.diagnose.catalogue import ERRORS, KnownError
from marl_nb.diagnose.display import card, lesson_title, markup, paragraph, preformatted

MAX_CHARACTERS = 10_000_000
MESSAGE_CHARACTERS = 2_000
"""How much of each error's message is read."""

# Colour codes arrive whole, spelled out as in a notebook file, or without their first character.
_COLOUR = re.compile(r"(?:\x1b|\\u001b|\\x1b|\\033|␛)?\[\d[\d;]{0,30}m|\x1b\[m")
_PLAIN = str.maketrans("‘’“”\\", "''\"\"/")
_FRAME = re.compile(r'File "[^"]{1,500}", line \d|\.py:\d|Cell In ?\[|<ipython-input')
_PREFIX = re.compile(r"^(?:[\s>|]|E\s|\([^()]{0,200}pid=[^()]{0,200}\))*")
_NAME = r"(?:\w{0,60}(?:Error|Exception)|Deprecated(?:Env|Wrapper))"
_RAISED = re.compile(rf"\b{_NAME}(?:\(\w+\))?: *[^\s#]|^[\w.]{{0,200}}{_NAME}:?$")
_NEXT_PART = ("Traceback", "During handling", "The above exception")


@dataclass(frozen=True, repr=False)
class Explanation:
    """Why an error was raised, and what to do about it."""

    code: str
    message: str
    """The error that was recognised. In a chain of errors, the earliest known one."""
    cause: str
    fix: str
    lesson: str
    """The name of the notebook that teaches this, without its ending."""
    caveat: str = ""
    """Set when the message is a common one, and no traceback came to confirm the cause."""

    def __repr__(self) -> str:
        parts = [self.message, self.caveat, f"Cause: {self.cause}", f"Fix: {self.fix}"]
        parts.append(f"More in {lesson_title(self.lesson)}. [{self.code}]")
        return "\n\n".join(paragraph(part) for part in parts if part)

    def _repr_html_(self) -> str:
        return card(
            "plain",
            preformatted(self.message),
            self.caveat and f"<i>{markup(self.caveat)}</i>",
            f"<b>Cause.</b> {markup(self.cause)}",
            f"<b>Fix.</b> {markup(self.fix)}",
            f"<small>More in {lesson_title(self.lesson)}. [{self.code}]</small>",
        )


def explain(error_or_text: BaseException | str) -> Explanation | None:
    """The real cause and the fix of an error from PettingZoo, SuperSuit, SB3 or RLlib.

    Give it the exception, its pasted traceback, or only the last line. It returns None for an
    error that it does not know.
    """
    if isinstance(error_or_text, BaseException):
        text = "".join(traceback.format_exception(error_or_text))
    elif isinstance(error_or_text, str):
        text = error_or_text
    else:
        raise TypeError(
            f"explain takes an exception or its text, not {type(error_or_text).__name__}."
        )
    if len(text) > MAX_CHARACTERS:
        raise ValueError(
            f"explain reads at most {MAX_CHARACTERS:,} characters. Give it the end of the log."
        )
    text = _COLOUR.sub("", text).translate(_PLAIN)
    has_frames = bool(_FRAME.search(text))
    possible = [known for known in ERRORS.values() if _could_be(known, text, has_frames)]
    for message in _messages(text, has_frames):
        for known in possible:
            if _PATTERNS[known.code].search(message):
                caveat = (
                    f"Other programs raise this too. What follows holds if {known.library} raised "
                    "it: give explain the whole traceback to be sure."
                )
                shown = message if len(message) <= 300 else message[:300] + "…"
                unsure = known.where and not has_frames
                return Explanation(
                    known.code, shown, known.cause, known.fix, known.lesson, caveat * bool(unsure)
                )
    return None


def _could_be(known: KnownError, text: str, has_frames: bool) -> bool:
    return bool(re.search(known.where, text)) if has_frames else not known.needs_traceback


def _messages(text: str, has_frames: bool) -> list[str]:
    """What each error in `text` said, earliest first.

    Source lines are left out: a notebook's traceback shows the neighbouring assertions too.
    """
    messages: list[list[str]] = []
    reading = False
    for raw in text.splitlines():
        line = _PREFIX.sub("", raw).strip()
        if found := _RAISED.search(line):
            messages.append([line[found.start() :]])
            reading = True
        elif _FRAME.search(line) or line.startswith(_NEXT_PART):
            reading = False
        elif reading:
            messages[-1].append(line)
    if not messages:  # only a message's words, without the error's name
        ends = [text[:MESSAGE_CHARACTERS], text[-MESSAGE_CHARACTERS:]]
        messages = [[end] for end in (text.strip().splitlines()[-1:] if has_frames else ends)]
    joined = (" ".join(" ".join(lines).split())[:MESSAGE_CHARACTERS] for lines in messages)
    return list(dict.fromkeys(joined))


def _pattern(message: str) -> str:
    """Matches a catalogue's message, with or without the error's name before it."""
    if re.fullmatch(_NAME, message):
        return rf"^{message}:?$"
    if not message.startswith("KeyError"):  # a key says nothing without that name
        message = re.sub(rf"^{_NAME}: ", "", message)
    return ".{0,300}?".join(re.escape(part) for part in message.split("…"))


_PATTERNS = {
    code: re.compile("|".join(map(_pattern, known.messages))) for code, known in ERRORS.items()
}
