"""What all widgets share: a picture that stays in the saved notebook."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import ipywidgets as widgets
from IPython import get_ipython
from IPython.display import HTML, DisplayHandle, display

from marl_nb.draw.svg import image, img

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"

# A front end prefers a widget to any picture in the same output, even once its kernel is gone. So
# the picture is an output of its own, and this style shows whichever of the two is of use. Where
# styles are stripped (an untrusted notebook, GitHub), no widget is drawn either.
STILL = """<style>
body:has({live}) .{name}-still,
.jp-OutputArea-child:has(+ * .{name}-still):not(:has({live})) {{display:none}}
</style><div class="{name}-still">{picture}<br>
<small><em>This is a still picture. Run the cell to use its controls.</em></small></div>"""


class Pictured(widgets.VBox):
    """A widget that is saved with a picture of itself, as the learner left it."""

    _stills: tuple[DisplayHandle, ...] = ()
    _stale = False

    def picture(self) -> str:
        """The widget's present state, as one document made by `svg`."""
        raise NotImplementedError

    def live_picture(self, *controls: widgets.ValueWidget) -> widgets.HTML:
        """A view of `picture()`, drawn again whenever one of `controls` changes."""
        view = widgets.HTML(self.picture())

        def draw(change: object) -> None:
            view.value = self.picture()

        for control in controls:
            control.observe(draw, "value")
        return view

    def _ipython_display_(self) -> None:
        self.add_class(self._name)
        display({WIDGET_VIEW: self.get_view_spec(), "text/plain": ""}, raw=True)
        self._stills += (display(self._still(), raw=True, display_id=True),)
        self._watch()

    @property
    def _name(self) -> str:
        return f"marl-nb-{self.model_id[:8]}"

    def _still(self) -> dict[str, str]:
        live = f".{self._name}:not(.jupyter-widgets-disconnected)"
        html = STILL.format(live=live, name=self._name, picture=image(self.picture()))
        return {"text/html": html, "text/plain": f"<{type(self).__name__}>"}

    def _watch(self) -> None:
        for part in _family(self):
            part.observe(self._changed)

    def _changed(self, change: object) -> None:
        # Redraw once, when the cell or the control's message has been dealt with in full.
        if not self._stale:
            self._stale = True
            get_ipython().events.register("post_execute", self._redraw_stills)

    def _redraw_stills(self) -> None:
        get_ipython().events.unregister("post_execute", self._redraw_stills)
        self._stale = False
        self._watch()  # it may have new children
        still = self._still()
        for handle in self._stills:
            handle.update(still, raw=True)


def _family(widget: widgets.Widget) -> Iterator[widgets.Widget]:
    yield widget
    for child in getattr(widget, "children", ()):
        yield from _family(child)


def gif(path: str | PathLike[str], alt: str) -> HTML:
    """Show a GIF so that an HTML export keeps it, which drops `IPython.display.Image`'s."""
    return HTML(img(Path(path).read_bytes(), "image/gif", alt))
