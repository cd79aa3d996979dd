"""``Session``: validation and test runs over several loaders, for any training framework.

A front end calls :meth:`Session.start`, :meth:`Session.add` for each batch and :meth:`Session.finish`, and then logs
what :meth:`Session.loader_reports` gives.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import torch

from ..analysis.checks import checked_results
from ..analysis.results import Results, geometry_prefix, summarize
from ..config.options import Options
from ..exceptions import DetectionWarning
from ..inputs.hugging_face import with_pixel_masks
from ..segments.quality import Quality
from ..state.accumulator import Accumulator
from ..state.deduplication.samplers import Shard, shard_of_loader
from ..state.frame_choice import choose_frame
from ..state.migrations import check_version
from ..state.process_groups import group_from_stored, group_to_stored, in_distributed_run
from ..state.serialization import (
    evaluation_from_stored,
    evaluation_to_stored,
    ground_truth_from_stored,
    ground_truth_to_stored,
    settings_from_stored,
    settings_to_stored,
)
from .configure import configure

if TYPE_CHECKING:
    from .watched_images import WatchedImages

# A validation chooses the score threshold, and a test takes it over. A trial, such as Lightning's sanity check, raises
# for bad targets and leaves no trace.
Purpose = Literal["validation", "test", "trial"]
_CHECKPOINT_VERSION = 1
_STAGES = ("val", "test")


@dataclass(frozen=True, eq=False, kw_only=True)
class LoaderReport:
    """What there is to log of one loader. A value's full key is ``prefix + key + suffix``.

    Attributes:
        values: The keys of ``compute()`` that are defined. NaN would stop a run that watches for divergence.
        results: One for each geometry.
        images: The few that are to be drawn, if any were asked for.
        quality: What a panoptic session has in place of results.
    """

    prefix: str
    suffix: str
    values: dict[str, float]
    results: list[Results]
    images: WatchedImages | None = None
    quality: Quality | None = None


class Session:
    """The state that outlives a run: the last results, and the thresholds that validation hands to a test.

    Args:
        options: The options that a user gave to the front end, which ``caller`` names in errors.
        prefix: What stands between the stage and each key, as in ``val_ema_map``.
        log_images: How many images of each loader a run keeps, until :meth:`loader_reports` hands them out.

    Attributes:
        results: Of the last run, for each loader, one for each geometry.
    """

    kind = ""  # It tells the checkpointed states of different kinds of sessions apart.

    def __init__(self, options: Options, caller: str, prefix: str = "", log_images: int = 0) -> None:
        sources = _sources_by_stage(options.get("ground_truth"))
        distinct = {id(source): source for own in sources.values() for source in own}
        self.settings, self._truths = configure(options, caller, list(distinct.values()))
        self._truth_numbers = {stage: [[*distinct].index(id(each)) for each in own] for stage, own in sources.items()}
        self.prefix, self._stage = prefix, "val"
        self.group, self.sync = options.get("process_group"), options.get("sync_on_compute", True)
        self.results: list[list[Results]] = []
        self._place, self._run_settings = 0, self.settings
        self._accumulators: dict[int | None, Accumulator] = {}
        self._in_padded_frame: dict[int | None, Accumulator] = {}  # the same batches under their second reading
        self._thresholds: dict[str, float] = {}  # by the name of the geometry
        self.log_images = log_images
        self._watched: dict[int | None, WatchedImages] = {}  # by stream in a run, and by the loader's place after it
        if log_images:
            self._new_watched()  # What cannot be drawn is refused before any training.

    @property
    def has_ground_truth(self) -> bool:
        """Return whether the targets are looked up by image id."""
        return bool(self._truths)

    @property
    def reads_target_coordinates(self) -> bool:
        """Return whether it matters if the training loop has rounded the coordinates in a batch."""
        return not self.has_ground_truth

    def first_results(self) -> Results:
        """Return those of the last run's first loader and first geometry."""
        if not self.results:
            raise ValueError("The callback has no evaluation yet. Run trainer.fit(), validate() or test() first.")
        return self.results[0][0]

    def map_labels(self, category_ids: Mapping[int, int] | None) -> None:
        """Set the option ``category_ids``, for a front end that derives it from the ground truth's class names."""
        self._truths = [replace(truth, category_ids=category_ids) for truth in self._truths]

    def require_process_group(self, world_size: int, launcher: str) -> None:
        """Refuse to run on several ranks that cannot be gathered."""
        if self.sync and world_size > 1 and not in_distributed_run():
            raise RuntimeError(
                f"The metrics of the {world_size} ranks are gathered through torch.distributed, but {launcher} starts "
                "no process group, so each rank would score its own shard. Validate on one device, or pass "
                "sync_on_compute=False to log the shard of rank 0."
            )

    def start(self, stage: Literal["val", "test"] = "val", *, place: int = 0, dataset_size: int | None = None) -> None:
        """Begin a run, and forget the batches of any that was cut short.

        Args:
            place: The number of the run's loader, if each of several has a run of its own.
            dataset_size: That loader's, if the front end knows it.
        """
        self._accumulators, self._in_padded_frame, self._stage, self._place = {}, {}, stage, place
        self._watched = {}
        known = dataset_size and self.settings.dataset_size is None
        self._run_settings = replace(self.settings, dataset_size=dataset_size) if known else self.settings

    def add(
        self,
        preds: Any,
        targets: Any,
        *,
        batch: Any = None,
        outputs: Any = None,
        loader: int | None = None,
        padded_preds: Any = None,
    ) -> None:
        """Add a batch of the n-th ``loader``, or of the only stream. The whole ``batch`` may hold pixel masks.

        Args:
            outputs: All that the step has returned. The images to draw are there, or in the ``batch``.
            padded_preds: With a ground truth, what the predictions are if the model works in the frame of the padded
                batch. :meth:`finish` picks a reading. All batches of all ranks must have them, or none.
        """
        stated, targets = self.settings.prediction_frame, with_pixel_masks(targets, batch)
        readings = [(self._accumulators, padded_preds if stated == "padded" and padded_preds is not None else preds)]
        if stated is None and padded_preds is not None:
            readings.append((self._in_padded_frame, padded_preds))
        earlier = len(self._accumulators[loader].batches) if loader in self._accumulators else 0
        for accumulators, reading in readings:
            if loader not in accumulators:
                accumulators[loader] = self._new_accumulator(loader)
            accumulators[loader].add(reading, targets)
        if self.log_images:
            if loader not in self._watched:
                self._watched[loader] = self._new_watched()
            own = self._accumulators[loader]
            self._watched[loader].add(readings[0][1], targets, outputs, batch, own.batches[earlier:], own.ground_truth)

    def finish(self, purpose: Purpose, loaders: Any = None, count: int = 1) -> None:
        """End a run of ``count`` streams. This is a collective call, also for a rank that was given nothing.

        Args:
            loaders: The data loaders in any nesting of lists and dicts, if their samplers are to be read.
        """
        if purpose == "trial":
            with warnings.catch_warnings():  # An untrained model may do anything.
                warnings.simplefilter("ignore", DetectionWarning)
                self._evaluate(loaders, count)
            self._watched = {}
            return
        self.results = self._evaluate(loaders, count)
        if purpose == "validation" and self._place == 0:
            with_objects = (each for each in self.results[0] if len(each.matches.objects))
            self._thresholds = {each.plan.geometry.name: each.score_threshold for each in with_objects}
        elif purpose == "test" and self.settings.score_threshold is None:
            self.results = [list(map(self._at_validation_threshold, own)) for own in self.results]

    def loader_reports(self, stage: str) -> Iterator[LoaderReport]:
        """Yield what to log of the last run, under keys that begin with ``stage``, for each loader that had images."""
        watched, self._watched = self._watched, {}
        for number, results in enumerate(self.results):
            if len(results[0].matches.images):
                summary = summarize(results)
                values = zip(summary, torch.stack(list(summary.values())).tolist())
                yield LoaderReport(
                    prefix=f"{stage}_{self.prefix}",
                    suffix=loader_suffix(number) if len(self.results) > 1 else "",
                    values={key: value for key, value in values if not math.isnan(value)},
                    results=results,
                    images=watched.get(number),
                )

    def recover_thresholds(self, logged: Mapping[str, Any], stage: str, overwrite: bool = False) -> None:
        """Take any missing threshold from what a validation has logged, as one in other processes leaves only that."""
        for name in {plan.geometry.name for plan in self.settings.plans} - set(() if overwrite else self._thresholds):
            key = f"{stage}_{self.prefix}{geometry_prefix(name, self.settings)}score_threshold"
            if (value := logged.get(key, logged.get(key + loader_suffix(0)))) is not None:
                self._thresholds[name] = float(value)

    def state_dict(self) -> dict[str, Any]:
        """Return what a checkpoint keeps, in plain values."""
        return {"version": _CHECKPOINT_VERSION, "score_thresholds": dict(self._thresholds)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what :meth:`state_dict` has returned, in this or an earlier release."""
        check_version(state, "checkpoint's score threshold", _CHECKPOINT_VERSION)
        self._thresholds = dict(state["score_thresholds"])

    def stored(self) -> dict[str, Any]:
        """Return the whole session as plain values and tensors, for :meth:`restored`."""
        return {
            "options": settings_to_stored(self.settings),
            "prefix": self.prefix,
            "log_images": self.log_images,
            "process_group": group_to_stored(self.group),
            "sync_on_compute": self.sync,
            "stage": self._stage,
            "ground_truths": list(map(ground_truth_to_stored, self._truths)),
            "ground_truth_numbers": self._truth_numbers,
            "checkpoint": self.state_dict(),
            "batches": {loader: each.stored() for loader, each in self._accumulators.items()},
            "results": [
                [evaluation_to_stored(r.matches, r.settings, r.plan_index) for r in own] for own in self.results
            ],
        }

    @staticmethod
    def restored(stored: Mapping[str, Any]) -> Session:
        """Return the session that :meth:`stored` was called on."""
        ranks = Options(
            process_group=group_from_stored(stored["process_group"]), sync_on_compute=stored["sync_on_compute"]
        )
        session = Session(ranks, "A stored session", stored["prefix"])
        session.settings = settings_from_stored(stored["options"])
        session._run_settings, session.log_images = session.settings, stored.get("log_images", 0)
        session._stage, session._truth_numbers = stored["stage"], stored["ground_truth_numbers"]
        session._truths = list(filter(None, map(ground_truth_from_stored, stored["ground_truths"])))
        session.load_state_dict(stored["checkpoint"])
        session._accumulators = {loader: Accumulator.restored(each) for loader, each in stored["batches"].items()}
        session.results = [[Results(*evaluation_from_stored(each)) for each in own] for own in stored["results"]]
        return session

    def _new_accumulator(self, loader: int | None) -> Accumulator:
        if not self._truths:
            return Accumulator(self._run_settings)
        numbers, loader = self._truth_numbers.get(self._stage, []), loader or self._place
        if len(numbers) != 1 and loader >= len(numbers):
            raise ValueError(
                f"ground_truth: expected one for loader {loader} of the {self._stage!r} stage, found "
                f"{len(numbers)} for that stage. Pass {{'val': ..., 'test': ...}}, with a list for several loaders."
            )
        return Accumulator(self.settings, ground_truth=self._truths[numbers[loader % len(numbers)]])

    def _new_watched(self) -> WatchedImages:
        from .watched_images import WatchedImages  # It needs matplotlib.

        return WatchedImages(self.log_images, self.settings)

    def _at_validation_threshold(self, results: Results) -> Results:
        threshold = self._thresholds.get(results.plan.geometry.name)
        return results if threshold is None else results.with_threshold(threshold)

    def _evaluate(self, loaders: Any, count: int) -> list[list[Results]]:
        accumulators, self._accumulators = self._accumulators, {}
        in_padded_frame, self._in_padded_frame = self._in_padded_frame, {}
        watched, self._watched = self._watched, {}
        results: list[list[Results]] = []
        for stream, shard in streams_of_run(loaders, count, accumulators):
            accumulator = accumulators.get(stream) or self._new_accumulator(stream)
            matches = accumulator.matches(sync=self.sync, group=self.group, shard=shard)
            if stream in in_padded_frame:
                padded = in_padded_frame[stream].matches(sync=self.sync, group=self.group, shard=shard)
                matches = choose_frame(padded, matches, self.settings.plans, None)
            if self.log_images:
                images = self._watched[len(results)] = watched.get(stream) or self._new_watched()
                if self.sync:
                    images.gather(self.group)
            results.append(checked_results(matches, self.settings))
        return results


def _sources_by_stage(given: Any) -> dict[str, list[Any]]:
    """A ground truth is one for all, or ``{"val": ..., "test": ...}``. Each is one for all loaders, or a list."""
    if given is None:
        return {}
    by_stage = given if isinstance(given, Mapping) and set(given) <= {*_STAGES} else dict.fromkeys(_STAGES, given)
    return {stage: list(own) if isinstance(own, (list, tuple)) else [own] for stage, own in by_stage.items()}


def streams_of_run(loaders: Any, count: int, seen: Container[int | None]) -> list[tuple[int | None, Shard | None]]:
    """Return the number of each of a run's ``count`` streams, and what its sampler says if that is known.

    Loaders that are combined into one stream come without a number, which shows in the numbers that were ``seen``.
    """
    numbers: Sequence[int | None] = range(count) if count > 1 and None not in seen else [0 if 0 in seen else None]
    loaders = _flattened(loaders)
    shards = map(shard_of_loader, loaders) if len(loaders) == len(numbers) else [None] * len(numbers)
    return list(zip(numbers, shards))


def loader_suffix(number: int) -> str:
    """Return what follows the keys of one of several loaders."""
    return f"/dataloader_idx_{number}"


def _flattened(loaders: Any) -> list[Any]:
    if not isinstance(loaders, (list, tuple, dict)):
        return [loaders]
    return [leaf for part in (loaders.values() if isinstance(loaders, dict) else loaders) for leaf in _flattened(part)]
