"""Exercises for lesson 03: wrapper order."""

from typing import Any

import supersuit as ss

from marl_nb.diagnose.explainer import recognise
from marl_nb.envs.scripted import ScriptedEnv
from marl_nb.exercises.base import Exercise, Wrong, expect
from marl_nb.lab import SB3, LabEnv, compare, play_layer
from marl_nb.play.episode import record
from marl_nb.wrappers import FixedRoster


def left_out(env: Any) -> set:
    env.reset(seed=0)
    return set(env.possible_agents) - set(env.agents)


def _test_left_out(attempt: Any) -> None:
    for scripts, style, right, note in (
        ({"a": "AAAU", "b": "AT.."}, "flag", set(), "Black death does cope with a death."),
        ({"a": "AAAU", "b": "..AU"}, "flag", {"b"}, "Who is missing from env.agents at the reset?"),
        ({"a": "AAAU", "b": "zzAU"}, "flag", set(), "In flag style, a dormant agent is listed."),
        ({"a": "AAAU", "b": "zzAU"}, "pool", {"b"}, "In pool style, a sleeper is not listed."),
        ({"a": "AAAU", "b": "...."}, "pool", {"b"}, "An id that is never used needs a row too."),
    ):
        try:
            got = attempt(ScriptedEnv(scripts, style))
        except AttributeError as error:
            if error.name != "agents":
                raise
            expect(False, "env.agents does not exist yet: reset the environment first.")
        expect(
            isinstance(got, (set, frozenset, list, tuple)) and set(got) == right,
            f"For {scripts} in {style} style, expected {right or 'an empty set'} but got {got!r}. "
            f"{note}",
        )


def prepare(env: Any) -> Any:
    env = FixedRoster(env)
    env = ss.pad_observations_v0(env)
    env = ss.pad_action_space_v0(env)
    env = ss.pettingzoo_env_to_vec_env_v1(env)
    return ss.concat_vec_envs_v1(env, 2, base_class="stable_baselines3")


def _test_prepare(attempt: Any) -> None:
    def wrap(env: Any) -> Any:
        wrapped = attempt(env)
        if wrapped is None:
            raise TypeError("your function returned None. Return the wrapped environment.")
        return wrapped

    for name in "no deaths", "late joiners", "gaps", "nobody acts":
        layer = play_layer(LabEnv(name, unequal=True), wrap)
        if isinstance(layer.error, NotImplementedError):
            raise layer.error
        if layer.error is not None:
            known = recognise(layer.error)
            raise Wrong(
                f'On "{name}", your stack raised {type(layer.error).__name__}: {layer.error}'
                + (f"\n{known.cause}" if known else "")
            )
        expect(
            layer.kind == SB3,
            f"Your stack ends in a {layer.kind} environment, which SB3 cannot take. End it with "
            'pettingzoo_env_to_vec_env_v1 and concat_vec_envs_v1(base_class="stable_baselines3").',
        )
        found = compare(record(LabEnv(name)), layer.rows)
        expect(
            not found.lost,
            f'On "{name}", only {found.paid - found.lost_reward:g} of {found.paid:g} in reward '
            "arrives. SuperSuit's padding drops the reward of an agent that is not in env.agents: "
            "which wrapper keeps everyone there?",
        )
        expect(
            not found.extra_steps,
            f'On "{name}", the episode takes {len(layer.rows) - 1} steps in place of 8. '
            "black_death_v3 does that: which wrapper can stand in for it?",
        )


roster = Exercise(
    _test_left_out,
    left_out,
    "Black death copies `env.agents` once, straight after the reset. The vector environment wants "
    "all of `env.possible_agents`.",
    "If this set is ever not empty for your environment, no order of SuperSuit's wrappers helps.",
)
order = Exercise(
    _test_prepare,
    prepare,
    "You need five wrappers. Tick *unequal spaces* in the lab and try them on *gaps*: the one that "
    "completes the roster goes first, and the two that vectorise go last.",
    "Complete the roster, then reshape, then vectorise.",
)
