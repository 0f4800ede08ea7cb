"""Scenes, the timeline and the player, as SVG and HTML. No ipywidgets."""
