"""Replaying a search's best path in a new env, and drawing `best.gif` and `map.png`."""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path as File
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.core.actions import ActionCodec
from offtrail.core.errors import Notice
from offtrail.core.files import replace
from offtrail.core.observations import ObservationCodec
from offtrail.envs.restoring import NotRepeatable
from offtrail.envs.task import Task
from offtrail.experiments.video import Recorder
from offtrail.search.paths import Path

PICTURE_SIDE = 320
LARGEST_MAP = 1000  # cells along a side; a wider map is drawn coarser


def confirm(task: Task, path: Path, copied: bool) -> None:
    """Replay the path in a new env, as a user would, and raise unless it has the same rewards."""
    with task.closing(task.make(1, path.seed)) as envs:
        rewards = [reward for _, reward in _replay(envs, path)][1:]
    if rewards != path.rewards.tolist():
        cause = "The env does not repeat itself: reset(seed=...) must decide all that is random."
        if copied:
            cause = "Its state_dict may leave something out: search again with --set search.restore=replay."
        raise NotRepeatable(
            f"The best path returned {path.score:g} in the search, but {sum(rewards):g} in a new env. {cause}"
        )


def _replay(envs: VectorEnv, path: Path) -> Iterator[tuple[Any, float]]:
    """The observations and reward after the reset, and after each step."""
    yield envs.reset(seed=path.seed)[0], 0.0
    for action in ActionCodec(envs.single_action_space).unpack(path.actions):
        observations, rewards, *_ = envs.step(np.asarray(action)[None])
        yield observations, float(rewards[0])


def write_gif(folder: File, task: Task, path: Path, places: np.ndarray, trail: np.ndarray) -> None:
    """The env's own frames. If it draws none: its pictures, or the path on the map, or its numbers."""
    if (recorder := _own_frames(task, path)) is None:
        with task.closing(task.make(1, path.seed)) as envs:
            codec = ObservationCodec(envs.single_observation_space)
            on_map = len(places) > 0 and codec.kind != "picture"
            draw = _map_frames(places, trail) if on_map else lambda _, seen: _picture_of(codec, seen)
            recorder = _record(envs, path, draw)
    recorder.write(folder / "best.gif")


def _own_frames(task: Task, path: Path) -> Recorder | None:
    try:
        with task.closing(task.make(1, path.seed)) as envs:
            # A compiled grid draws itself. Its reference env would make another layout from the seed.
            if task.compiled or envs.render_mode == "rgb_array":
                return _record(envs, path)
        if "rgb_array" in envs.metadata.get("render_modes", ()):
            with task.closing(task.make(1, path.seed, render=True)) as drawing:
                return _record(drawing, path)
    except Exception as error:  # such as a missing display, which must not fail a finished search
        warnings.warn(f"best.gif does not show the env's own frames: {error}", Notice, stacklevel=2)
    return None


def _record(envs: VectorEnv, path: Path, draw: Callable[[int, Any], np.ndarray] | None = None) -> Recorder:
    """Replay the path, and record the env's frames or what `draw(step, observations)` gives."""
    recorder = Recorder(envs)
    for t, (observations, _) in enumerate(_replay(envs, path)):
        if t < len(path) or not path.ended:  # after its last step, the env has been reset
            recorder.capture(draw and partial(draw, t, observations))
    return recorder


def _enlarged(picture: np.ndarray) -> np.ndarray:
    scale = max(1, PICTURE_SIDE // max(picture.shape[:2]))
    return picture.astype(np.uint8).repeat(scale, 0).repeat(scale, 1)


def _picture_of(codec: ObservationCodec, observations: Any) -> np.ndarray:
    """The first picture of an observation, or else all its numbers as a square of greys."""
    arrays = [array[0].astype(float) for array in codec.split(codec.pack(observations, (1,)))]
    if codec.kind == "picture":
        planes = arrays[[part.kind for part in codec.parts].index("picture")]
        planes = planes[-1:] if len(planes) % 3 else planes[-3:]
    else:
        numbers = np.concatenate([array.ravel() for array in arrays])
        side = math.isqrt(len(numbers) - 1) + 1
        planes = np.pad(numbers, (0, side**2 - len(numbers))).reshape(1, side, side)
    planes = 255 * (planes - planes.min()) / (np.ptp(planes) or 1)
    return _enlarged(np.broadcast_to(planes, (3, *planes.shape[1:])).transpose(1, 2, 0))


def _map_frames(places: np.ndarray, trail: np.ndarray) -> Callable[[int, Any], np.ndarray]:
    lengths, trail = _squares(places, trail, PICTURE_SIDE)
    floor = np.where(np.isfinite(lengths), 235, 90).astype(np.uint8)[..., None].repeat(3, 2)

    def draw(t: int, _: Any) -> np.ndarray:
        picture, (x, y) = floor.copy(), trail[: t + 1].T
        picture[y, x], picture[y[-1], x[-1]] = (160, 190, 240), (30, 70, 200)
        return _enlarged(picture)

    return draw


def _squares(places: np.ndarray, trail: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The fewest steps to each square [height, width], and the trail in those squares."""
    corner = places[:, :2].min(0)
    stride = np.ptp(places[:, :2], axis=0) // side + 1
    x, y = ((places[:, :2] - corner) // stride).T
    lengths = np.full((y.max() + 1, x.max() + 1), np.inf)
    np.minimum.at(lengths, (y, x), places[:, 2])
    return lengths, ((trail - corner) // stride).clip(0, [x.max(), y.max()])


def write_map(folder: File, places: np.ndarray, trail: np.ndarray) -> None:
    """The places that were reached, as (x, y, steps) [n, 3], with the best path's trail [steps + 1, 2]."""
    from matplotlib.figure import Figure

    lengths, trail = _squares(places, trail, LARGEST_MAP)
    shape = np.clip(lengths.shape[0] / lengths.shape[1], 0.25, 1.2)
    figure = Figure(figsize=(7, 5.6 * shape + 0.5), layout="constrained")
    axes = figure.add_subplot(
        xticks=[], yticks=[], facecolor="0.85", title="Places reached, and the best path"
    )
    figure.colorbar(axes.imshow(lengths, aspect="auto", interpolation="nearest"), label="fewest steps")
    axes.plot(*trail.T, color="tab:red", linewidth=1)
    replace(folder / "map.png", lambda file: figure.savefig(file, format="png", dpi=130))
