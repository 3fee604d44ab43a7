"""One episode as a GIF."""

from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.core.errors import InputError
from offtrail.core.files import write_output

MOST_FRAMES = 400
LONGEST_SIDE = 480


def check_video_path(path: Path) -> None:
    if path.suffix.lower() != ".gif":
        raise InputError(f"Videos are GIFs: name the file {path.stem or 'agent'}.gif, not {path.name}.")


class Recorder:
    """Keeps the frames of the first env. Past 400 it keeps every other one, so long episodes play faster."""

    def __init__(self, envs: VectorEnv) -> None:
        self._envs = envs
        self._frames: list[np.ndarray] = []
        self._seen, self._stride = 0, 1

    def capture(self, draw: Callable[[], np.ndarray] | None = None) -> None:
        """Take the env's next frame, or what `draw` gives in its place."""
        self._seen += 1
        if (self._seen - 1) % self._stride:
            return
        from PIL import Image

        picture = Image.fromarray((draw or self._render)())
        picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        self._frames.append(np.array(picture))
        if len(self._frames) > MOST_FRAMES:
            self._frames, self._stride = self._frames[::2], 2 * self._stride

    def write(self, path: Path) -> None:
        import imageio.v3 as imageio

        milliseconds = max(30, round(1000 / (self._envs.metadata.get("render_fps") or 10)))
        frames = np.array(self._frames)
        write_output(
            path, imageio.imwrite("<bytes>", frames, extension=".gif", duration=milliseconds, loop=0)
        )

    def _render(self) -> np.ndarray:
        try:
            frames = self._envs.render()
        except NotImplementedError:
            frames = None
        except gym.error.DependencyNotInstalled as error:
            raise InputError(f"The env cannot draw itself: {error}") from error
        if frames is None or frames[0] is None:
            raise InputError(
                'The env gives no frames. It needs render_mode="rgb_array" and a `render` method.'
            )
        return np.asarray(frames[0])
