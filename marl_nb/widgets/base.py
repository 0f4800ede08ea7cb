"""What all widgets share: a static picture."""

from typing import Any

import ipywidgets as widgets

from marl_nb.draw.svg import still


class Pictured(widgets.VBox):
    """A widget that is saved with a picture of itself, which GitHub and static HTML show."""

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

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        own = {"text/plain": f"<{type(self).__name__}>", "image/svg+xml": still(self.picture())}
        return super()._repr_mimebundle_(**kwargs) | own
