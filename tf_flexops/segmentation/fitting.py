"""The training loop. It runs by the clock or for a number of steps, and averages the weights."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Sized
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from tf_flexops.segmentation.checkpoints import Position
from tf_flexops.segmentation.course import Course
from tf_flexops.segmentation.optimizer import Optimizer
from tf_flexops.segmentation.progress import Progress
from tf_flexops.segmentation.stepping import training_step
from tf_flexops.segmentation.streams import Stream
from tf_flexops.segmentation.team import Team

_CROPS_PER_BATCH = 3  # for each replica
_PEAK_RATE, _PEAK_RATE_TO_FINE_TUNE = 0.003, 0.0015
_WARM_UP_STEPS = 15
_VALIDATIONS = 10
_LONGEST_SILENCE = 120.0  # in seconds
_SECONDS_TO_SAVE = 2.0
# Half of the minute that is promised, since a step and a validation may come between.
_SECONDS_BETWEEN_CHECKPOINTS = 30.0


class Plan(NamedTuple):
    """How long a whole run is, where it stands and, if it is resumed, its optimiser's state.

    `seconds` count only if there are no `steps`.
    """

    seconds: float
    steps: int | None
    position: Position
    state: list[np.ndarray] | None


class Outcome(NamedTuple):
    mean_iou: float
    steps: int
    interrupted: bool


def fit(
    course: Course,
    plan: Plan,
    team: Team,
    progress: Progress,
    keep: Callable[[Position, list[np.ndarray]], None],
    signals: Sized,
) -> Outcome:
    """Trains to the end of the plan, or until any worker has some `signals`.

    The model is left with the average of its last weights. Validation only reports: its score is
    too noisy to choose by. `keep` is given what a checkpoint needs.
    """
    (seconds, steps, before, state), start = plan, time.monotonic() - plan.position.training
    deadline = start - before.preparing + seconds
    optimizer = Optimizer(course.model.segmenter.trainable_variables)
    with team.together():
        if state is not None:
            optimizer.restore(state)
    # Only the chief has the checkpoint, and only it decides the first weights.
    optimizer.restore(team.from_chief(optimizer.state()))
    train_on = training_step(course, optimizer, team)
    peak = _PEAK_RATE_TO_FINE_TUNE if course.is_fine_tuning else _PEAK_RATE
    streams = list(map(course.crops, team.replicas))
    for stream, saved in zip(streams, before.streams[team.replicas.start :], strict=False):
        stream.restore(saved)

    with progress, ThreadPoolExecutor(len(streams)) as loader:
        coming = [loader.submit(_next_batch, stream) for stream in streams]
        done, losses, score = before.done, list(before.losses), 0.0
        cost, last_checkpoint = 0.0, -np.inf  # the cost is a validation's
        for step in itertools.count(before.step + 1):
            batches, places = zip(*(batch.result() for batch in coming), strict=True)
            coming = [loader.submit(_next_batch, stream) for stream in streams]
            rate = peak * min(1, step / _WARM_UP_STEPS) * min(1, 1.25 * (1 - done))
            losses.append(float(train_on(batches, np.array(rate, np.float32))))
            now = time.monotonic()
            if step == before.step + 1:  # which was mostly tracing
                first_step = last_report = now
            if steps:
                pace = (now - first_step) / max(step - before.step - 1, 1)
                done, left = step / steps, pace * (steps - step)
                due = len(losses) >= steps / _VALIDATIONS or now - last_report >= _LONGEST_SILENCE
            else:
                left = max(deadline - _SECONDS_TO_SAVE - cost - now, 0)
                # What remains of the schedule is spread over what remains of the time.
                done = 1 - (1 - before.done) * left / (now - first_step + left) if left else 1.0
                pause = min((deadline - start) / _VALIDATIONS, _LONGEST_SILENCE)
                # In a short run, validations would otherwise take most of the time.
                due = now - last_report >= max(pause, 10 * cost)

            # The chief's clock holds for all, and anyone's signal stops all.
            by_clock = done, now - last_checkpoint >= _SECONDS_BETWEEN_CHECKPOINTS
            done, to_keep, stops = team.total(
                [*(by_clock if team.is_chief else (0, 0)), len(signals)]
            )
            progress.advance(step, done, left)
            if done < 1 and (to_keep or stops):
                position = dataclasses.replace(
                    before, step=step, done=done, training=now - start, losses=losses
                )
                position.streams = list(itertools.chain(*team.gather(places)))
                keep(position, optimizer.state())
                last_checkpoint = now
            is_last = done >= 1 or stops > 0
            if not (due or is_last):
                continue
            optimizer.swap()
            if team.is_chief:
                score = course.validate()
                values = {"loss": float(np.mean(losses)), "validation_iou": score}
                progress.report(step, now - start, left, values | {"learning_rate": rate})
            if is_last:
                break
            optimizer.swap()
            losses, last_report, cost = [], now, time.monotonic() - now
    return Outcome(team.gather(score)[0], step, done < 1)


def _next_batch(stream: Stream) -> tuple[list[np.ndarray], dict[str, Any]]:
    """With the stream's state after it, since the stream runs ahead of the steps."""
    crops = itertools.islice(stream, _CROPS_PER_BATCH)
    return list(map(np.stack, zip(*crops, strict=True))), stream.state()
