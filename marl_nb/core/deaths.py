"""Pay after death, for a trainer: a transition cannot be changed once it has been learnt from."""

from collections import OrderedDict
from math import log

from marl_nb.core.lifecycle import MEMORY, Agent, Moment, Transition

NEGLIGIBLE = 0.01
"""A death stops waiting for pay when the discount has fallen to this."""


class Deaths:
    """Holds each death back for what the dead may still be paid, in one copy of an environment.

    Waiting makes a decision stale, so it starts only once the dead have been seen to be paid.
    """

    def __init__(self, gamma: float, by_clock: bool) -> None:
        self.discount = gamma if by_clock else 1.0
        """What each step of lateness costs a reward. Pass it to the `Lifecycle` too."""
        self.are_paid = False
        self.held: OrderedDict[Agent, Transition] = OrderedDict()

    @property
    def patience(self) -> float:
        """How many steps a death waits."""
        if self.discount >= 1:
            return 10 * MEMORY
        return log(NEGLIGIBLE, self.discount) if self.discount > 0 else 0

    def settle(self, moment: Moment) -> list[Transition]:
        """The transitions that are complete now, for use in place of `moment.closed`.

        Give it every moment, those of resets too. A held death comes before the next life's start.
        """
        self.are_paid = self.are_paid or bool(moment.late)
        if not self.are_paid:
            return moment.closed
        held = self.held
        if moment.time == 0:
            held.clear()
        for agent, reward in moment.late.items():
            if death := held.get(agent):
                death.reward += reward * self.discount ** (moment.time - death.step - 1)
        held.update((t.agent, t) for t in moment.closed if t.terminated)
        settled = [held.pop(agent) for agent in moment.began if agent in held]
        long_ago = moment.time - self.patience
        while held and (moment.over or _end(next(iter(held.values()))) <= long_ago):
            settled.append(held.popitem(last=False)[1])
        return settled + [t for t in moment.closed if not t.terminated]


def _end(transition: Transition) -> int:
    return transition.step + transition.elapsed
