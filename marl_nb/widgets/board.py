"""A tic-tac-toe board, on which the reader plays against a model or its past selves."""

from collections import Counter
from functools import partial

import ipywidgets as widgets
import numpy as np
import torch
from pettingzoo import AECEnv
from stable_baselines3.common.utils import obs_as_tensor

from marl_nb.draw.svg import BLUE, INK, ORANGE, place, svg, text
from marl_nb.sb3 import SelfPlay, SharedPPO
from marl_nb.widgets.base import Pictured

SQUARES = [
    f"{row} {column}"
    for row in ("top", "middle", "bottom")
    for column in ("left", "centre", "right")
]
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
WIDTH, HEIGHT, TOP, SIDE, CELL = 540, 310, 36, 240, 80

# The squares are real buttons, which lie unseen on the picture. So Tab and Enter work.
STYLE = f"""<style>
.marl-nb-board {{position:relative; width:{WIDTH}px; max-width:100%}}
.marl-nb-board .widget-html {{margin:0; min-width:0}}
.marl-nb-board .widget-html-content {{line-height:0; min-width:0}}
.marl-nb-squares {{position:absolute; left:0; top:{TOP / HEIGHT:.2%};
  width:{SIDE / WIDTH:.2%}; height:{SIDE / HEIGHT:.2%}; grid:repeat(3,1fr)/repeat(3,1fr)}}
.marl-nb-board .marl-nb-squares button.jupyter-button {{width:auto; height:auto; margin:4px;
  background:none; color:transparent}}
.marl-nb-board .marl-nb-squares button.jupyter-button:focus-visible {{outline:2px solid {BLUE}}}
</style>"""


def chances(model: SharedPPO, observation: dict[str, np.ndarray]) -> np.ndarray:
    """How likely the model is to take each square."""
    rows, allowed, _ = model.rows.one_or_many(observation, observation["action_mask"])
    with torch.no_grad():
        inputs = obs_as_tensor(model.inputs(rows), model.device)
        return model.network().distribution(inputs, allowed).distribution.probs[0].cpu().numpy()


class Board(Pictured):
    """PettingZoo's tic-tac-toe `game`, against a `league`. They take turns to start."""

    def __init__(self, game: AECEnv, league: SelfPlay) -> None:
        self.game, self.games = game, 0
        self.results: Counter[str] = Counter()
        players = league.pool | {league.model.num_timesteps: league.model}
        self.players = {
            f"after {trained:,} decisions, rated {rating:.0f}": players[trained]
            for trained, rating in reversed(league.ratings.items())
        }
        self.opponent = widgets.Dropdown(options=list(self.players), description="opponent")
        self.opponent.layout.width = "360px"
        self.opponent.observe(self.new_game, "value")
        self.again = widgets.Button(description="New game")
        self.again.on_click(self.new_game)
        self.squares = [widgets.Button(description=name) for name in SQUARES]
        for square, button in enumerate(self.squares):
            button.on_click(partial(self.choose, square))
        self.view = widgets.HTML()
        grid = widgets.GridBox(self.squares).add_class("marl-nb-squares")
        board = widgets.Box([self.view, grid]).add_class("marl-nb-board")
        super().__init__([board, widgets.HBox([self.again, self.opponent])])
        self.new_game()

    def new_game(self, event: object = None) -> None:
        self.game.reset()
        self.you = self.game.agents[self.games % 2]
        self.games += 1
        self.moves: list[int] = []
        self.thought: tuple[int, np.ndarray] | None = None  # after how many moves, and its chances
        self._answer()

    def choose(self, square: int, event: object = None) -> None:
        """The reader's move, and the model's answer. A finished board is cleared instead."""
        if self.over:
            self.new_game()
        elif square in self.moves:
            self._say(f"The {SQUARES[square]} is taken.")
        else:
            self._move(square)
            self._answer()

    @property
    def over(self) -> bool:
        return any(self.game.terminations.values())

    def _move(self, square: int) -> None:
        self.game.step(square)
        self.moves.append(square)

    def _answer(self) -> None:
        if not self.over and self.game.agent_selection != self.you:
            model, seen = self.players[self.opponent.value], self.game.last()[0]
            self.thought = len(self.moves), chances(model, seen)
            self._move(int(model.predict(seen)[0]))
        if self.over:
            words = {1: "You win.", 0: "A draw.", -1: "It wins."}[self.game.rewards[self.you]]
            self.results[words] += 1
        self._say(words if self.over else f"Your move. You are {'OX'[self.games % 2]}.")

    def _say(self, words: str) -> None:
        self.words = words
        self.view.value = STYLE + self.picture()

    def picture(self) -> str:
        board = self._marks(self.moves)
        for line in LINES:
            if any(set(line) <= set(self.moves[first::2]) for first in (0, 1)):
                path = "M{} {}L{} {}".format(*_centre(line[0]), *_centre(line[2]))
                board += f'<path d="{path}" stroke="{INK}" stroke-width="3"/>'
        parts = [text(0, 22, self.words, font_size=16), place(0, TOP, board)]
        parts.append(text(WIDTH - SIDE, 22, "Its chances, on its last turn", opacity=0.7))
        parts.append(place(WIDTH - SIDE, TOP, self._chances()))
        won, drawn, lost = (self.results[key] for key in ("You win.", "A draw.", "It wins."))
        tally = f"Game {self.games}. You have won {won}, drawn {drawn} and lost {lost}."
        parts.append(text(0, TOP + SIDE + 22, tally, opacity=0.7))
        moves = ", ".join(f"{'XO'[n % 2]} {SQUARES[square]}" for n, square in enumerate(self.moves))
        return svg(WIDTH, HEIGHT, "".join(parts), f"Tic-tac-toe: {moves or 'empty'}. {self.words}")

    def _chances(self) -> str:
        moves, shares = self.thought or (0, np.zeros(0))
        parts = [f'<g opacity=".4">{self._marks(self.moves[:moves])}</g>']
        for square, share in enumerate(shares):
            if square not in self.moves[:moves]:
                x, y = _centre(square)
                frame = f'stroke="{ORANGE}"' * (square == self.moves[moves])
                parts.append(
                    f'<rect x="{x - 35}" y="{y - 35}" width="70" height="70" rx="6" {frame} '
                    f'stroke-width="2" fill="{ORANGE}" fill-opacity="{0.7 * share:.2f}"/>'
                    + text(x, y + 5, f"{share:.0%}", text_anchor="middle", font_size=14)
                )
        return "".join(parts)

    def _marks(self, moves: list[int]) -> str:
        grid = "".join(f"M{at} 0V{SIDE}M0 {at}H{SIDE}" for at in (CELL, 2 * CELL))
        parts = [f'<path d="{grid}" stroke="{INK}" stroke-width="2" opacity=".3"/>']
        for number, square in enumerate(moves):
            x, y = _centre(square)
            ring, cross = "m0 20a20 20 0 1 0 40 0a20 20 0 1 0-40 0", "l40 40m0-40l-40 40"
            parts.append(
                f'<path d="M{x - 20} {y - 20}{ring if number % 2 else cross}" fill="none" '
                f'stroke="{BLUE if (number + self.games) % 2 else ORANGE}" stroke-width="6" '
                'stroke-linecap="round"/>'
            )
        return "".join(parts)


def _centre(square: int) -> tuple[int, int]:
    row, column = divmod(square, 3)
    return CELL * column + CELL // 2, CELL * row + CELL // 2
