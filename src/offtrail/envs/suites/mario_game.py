"""What is known of the memory of Super Mario Bros., and the rules of `gym-super-mario-bros` for a stage."""

import functools
from typing import NamedTuple

from offtrail.envs.suites import nes

DEATH, LARGEST_REWARD, LONGEST_MOVE = 25, 15, 5  # the last two for one frame. A longer move is a pipe's
_WAIT, _PIPE_WAIT = 0x7A0, 0x6DE  # timers before a level and in a pipe
_CUT_SCENES = frozenset({0, 1, 2, 3, 4, 5, 7})  # states in which the player has no control
_DEAD, _DYING, _SLIDING = 6, 11, 3
_BOWSER, _FLAG = 0x2D, 0x31


class Frame(NamedTuple):
    """The game after one frame. `y` is the height above the bottom of the screen."""

    x: int
    y: int
    clock: int
    dead: bool
    won: bool

    @classmethod
    def read(cls, ram: bytes) -> "Frame":
        screens_down, enemies = ram[0xB5], ram[0x16:0x1B]
        return cls(
            x=256 * ram[0x6D] + ram[0x86],
            y=255 * (1 + (screens_down < 1)) - ram[0x3B8],
            clock=100 * ram[0x7F8] + 10 * ram[0x7F9] + ram[0x7FA],
            dead=ram[0x0E] in (_DEAD, _DYING) or screens_down > 1,
            won=ram[0x770] == 2 or (ram[0x1D] == _SLIDING and (_FLAG in enemies or _BOWSER in enemies)),
        )

    def reward(self, before: "Frame") -> int:
        """The pixels gained, less the ticks of the clock and the cost of a death."""
        move = self.x - before.x
        total = move * (abs(move) <= LONGEST_MOVE) + min(self.clock - before.clock, 0) - DEATH * self.dead
        return max(-LARGEST_REWARD, min(total, LARGEST_REWARD))


def skip_cut_scenes(console: nes.Console, ram: bytes) -> None:
    if 1 < ram[_PIPE_WAIT] < 255:
        console.write({_PIPE_WAIT: 1})
    while ram[0x0E] in _CUT_SCENES:
        console.write({_WAIT: 0})
        console.frame(0)
        ram = console.ram()


@functools.cache
def stage_start(rom: str, stage: str) -> bytes:
    """The console's state once the stage's clock has begun to tick."""
    world, number = map(int, stage.split("-"))
    area = number + (number > 1 and world in (1, 2, 4, 7))  # these worlds have a scene before stage 2
    with nes.console(rom) as console:
        console.frame(0)
        while not (full := Frame.read(console.ram()).clock):
            console.frame(nes.START)
            console.write({0x75F: world - 1, 0x75C: number - 1, 0x760: area - 1})
            console.frame(0)
            console.write({_WAIT: 0})
        while (clock := Frame.read(console.ram()).clock) >= full:
            full = clock
            console.frame(nes.START)
            console.frame(0)
        return console.state()
