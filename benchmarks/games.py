"""How well `SelfPlay` and `Teams` play with no settings. docs/sides.md has the figures.

python benchmarks/games.py [tic-tac-toe connect-four leduc rock-paper-scissors tag] [--seeds 0 1]
"""

import argparse
import time
from functools import cache, partial

import numpy as np
import pettingzoo
import torch

import marl_nb
from marl_nb.sb3 import SelfPlay, Teams

FIRST_SEED = 10_000
"""Of the episodes that score a policy."""


def classic(name):
    """A game without PettingZoo's guards against illegal moves, which take half of its time."""
    return lambda: pettingzoo.make("aec", f"classic/{name}").unwrapped


def duel(make_game, policy, opponent, games, seats=(0, 1), **options):
    """`policy`'s lead in each of so many games, which are shared out among its `seats`."""
    leads = []
    for seat in seats:
        us, them = make_game().possible_agents[:: 1 - 2 * seat]
        options |= {"team_of": str, "episodes": games // len(seats), "seed": FIRST_SEED}
        result = marl_nb.evaluate(make_game, {us: policy, them: opponent}, **options)
        leads.extend(result.returns_of(us))
    return np.array(leads)


def shares(leads):
    return f"wins {np.mean(leads > 0):.1%}, loses {np.mean(leads < 0):.1%}"


def trained(make_game, seed, budget, count_moves=False):
    """A league trained for at most `budget` decisions, or moves of anyone."""
    league, steps = SelfPlay("MlpPolicy", make_game, str, seed=seed), iter(range(1, 10**9))

    def within_budget(*_):
        used = next(steps) * league.num_envs if count_moves else league.num_timesteps
        return used + league.num_envs <= budget

    return league.learn(budget, within_budget)


def ratings(make_game, league, games):
    """Whether the ratings follow the mean return against a random player."""
    players = league.pool | {league.model.num_timesteps: league.model}
    strength = [duel(make_game, players[name], None, games).mean() for name in league.ratings]
    link = np.corrcoef(list(league.ratings.values()), strength)[0, 1]
    return f"rated {league.rating:.0f}, correlation with strength {link:.2f}"


@cache
def fours():
    """Each line of four on the Connect Four board, as places in the flat board."""
    return np.array(
        [
            [(row + n * down) * 7 + column + n * across for n in range(4)]
            for row, column in np.ndindex(6, 7)
            for down, across in ((0, 1), (1, 0), (1, 1), (1, -1))
            if row + 3 * down < 6 and 0 <= column + 3 * across < 7
        ]
    )


def takes_and_blocks(rng, observations):
    """Connect Four: win at once if it can, else block such a win, else play at random."""
    ((agent, seen),) = observations.items()
    legal, board = np.flatnonzero(seen["action_mask"]), seen["observation"]
    landing = (5 - board.sum(axis=(0, 2))[legal]) * 7 + legal
    for stones in board.reshape(42, 2).T:
        threats = np.isin(landing, fours()[stones[fours()].sum(axis=1) == 3])
        if threats.any():
            return {agent: rng.choice(legal[threats])}
    return {agent: rng.choice(legal)}


def tic_tac_toe(seed):
    make_game = classic("tictactoe-v3")
    league = trained(make_game, seed, 150_000)
    yield f"against random: {shares(duel(make_game, league, None, 2000))}"
    yield ratings(make_game, league, 200)


def connect_four(seed):
    make_game = classic("connect_four-v3")
    league = trained(make_game, seed, 40_000, count_moves=True)
    leads = duel(make_game, league, None, 1000, seats=[1], deterministic=True)
    yield f"the tutorial's measure: {np.sum(leads > 0) / np.sum(leads != 0):.1%}"
    careful = partial(takes_and_blocks, np.random.default_rng(seed))
    yield f"against take-and-block: {shares(duel(make_game, league, careful, 200))}"
    yield f"where random {shares(duel(make_game, None, careful, 200))}"


def leduc(seed):
    make_game = classic("leduc_holdem-v4")
    league = trained(make_game, seed, 30_000)
    leads = duel(make_game, league, None, 2000)
    yield f"a hand against random: {marl_nb.evaluation.estimate(leads)}"
    yield ratings(make_game, league, 400)


def rock_paper_scissors(seed):
    """Whoever knows its answer to each throw can win this much a round. Uniform play gives 0."""
    make_game = partial(pettingzoo.make, "parallel", "classic/rps-v2")
    league = trained(make_game, seed, 30_000)
    throws = np.eye(3)[league.predict(np.arange(4).repeat(5000))[0]].reshape(4, -1, 3).mean(axis=1)
    gains = (np.roll(throws, 1, axis=1) - np.roll(throws, -1, axis=1)).max(axis=1)
    yield f"its best opponent wins at most {gains.max():.2f} a round"
    yield f"rated {league.rating:.0f}"


def tag(seed):
    from mpe2.simple_tag_v4 import parallel_env

    def side(agent):
        return "chasers" if agent.startswith("adversary") else "runners"

    teams = Teams("MlpPolicy", parallel_env, side, seed=seed).learn(300_000)
    for name, runners in {"trained": teams["runners"], "random": None}.items():
        pairs = {
            "trained": {"chasers": teams["chasers"], "runners": runners},
            "random": {"chasers": None, "runners": runners},
        }
        results = marl_nb.compare(parallel_env, pairs, 100, FIRST_SEED, team_of=side)
        scores = ", ".join(f"{n} {r.teams['chasers'].mean:.1f}" for n, r in results.items())
        lead = results.difference("trained", "random", "chasers")
        yield f"chasers against {name} runners: {scores}, lead {lead}"


GAMES = {
    game.__name__.replace("_", "-"): game
    for game in (tic_tac_toe, connect_four, leduc, rock_paper_scissors, tag)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=list(GAMES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    given = parser.parse_args()
    if unknown := set(given.games) - set(GAMES):
        parser.error(f"no game {min(unknown)}. There are: {' '.join(GAMES)}")
    torch.set_num_threads(1)
    for name in given.games:
        for seed in given.seeds:
            began, lines = time.process_time(), "\n  ".join(GAMES[name](seed))
            print(
                f"{name}, seed {seed}, {time.process_time() - began:.0f} s\n  {lines}", flush=True
            )
