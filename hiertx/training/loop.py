"""The training loop: step, log, validate, save."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hiertx import hosts
from hiertx.config import Request
from hiertx.data.packing import Packed
from hiertx.data.recipes import streams_of
from hiertx.data.splits import Selection
from hiertx.errors import RunError, Stopped
from hiertx.inference.loading import model_of, restore, translator_of
from hiertx.inference.scores import evenly_spaced
from hiertx.languages.codes import Direction
from hiertx.languages.routing import Routes
from hiertx.model import sharding
from hiertx.model.blocks import count_parameters
from hiertx.store import lock
from hiertx.store.checkpoints import Checkpoints
from hiertx.store.workdir import Workdir
from hiertx.training import branching, schedule
from hiertx.training.batches import BatchSource
from hiertx.training.freezing import frozen_part
from hiertx.training.reporter import Reporter
from hiertx.training.schedule import Progress
from hiertx.training.setup import directions_of, set_up
from hiertx.training.signals import stop_requests
from hiertx.training.step import Outcome, State, compile_step, initial_state, shardings_of, state_shapes
from hiertx.training.transfer import new_tags, transferred
from hiertx.training.validation import validate

log = logging.getLogger(__name__)


def train(
    workdir: Workdir, request: Request, selection: Selection | None = None, routes: Routes | None = None
) -> Progress:
    """Prepares the workdir if it is new, and trains from its latest checkpoint to the end."""
    with contextlib.ExitStack() as stack:

        def claim() -> None:
            stack.enter_context(lock.exclusive(workdir))
            set_up(workdir, request, selection, routes)

        hosts.on_leader(claim)
        run = Run(workdir)
        if run.finished:
            log.info("Training finished at step %d", run.progress.step)
            if not run.checkpoints.steps():
                run.save()
        else:
            run.train(stack)
        return run.progress


class Run:
    def __init__(self, workdir: Workdir) -> None:
        self.workdir, self.config = workdir, workdir.config()
        self.mesh = sharding.make_mesh(self.config.mesh, self.config.model)
        self.model = model_of(workdir, self.mesh)
        self.shapes = state_shapes(self.model, self.config)
        self.checkpoints = Checkpoints(workdir)
        self.state, self.progress = self.checkpoints.resume(self.shapes) or self._start()
        self._copy_first_blocks = branching.copying_first_blocks(self.shapes)
        self.reporter: Reporter | None = None
        self._unread: list[Outcome] = []

    @property
    def finished(self) -> bool:
        return self.progress.step >= schedule.last_step(self.config.train, self.progress)

    def _start(self) -> tuple[State, Progress]:
        state = initial_state(self.model, self.config, self.shapes)
        if not self.config.train.init_from:
            return state, Progress(sharing=self.config.train.shared_first > 0 and max(self.model.block_counts) > 1)
        parent = Workdir.open(self.config.train.init_from)
        translator, step = restore(parent, self.mesh)
        log.info("Starting from step %d of %s", step, parent.root)
        routes = self.workdir.routes()
        tags = new_tags(routes.decoder, translator.routes.decoder, self.workdir.vocabulary(), translator.vocabulary)
        copy = functools.partial(
            transferred, config=self.config.model, routes=routes, parent_routes=translator.routes, tags=tags
        )
        parameters = jax.jit(copy, out_shardings=shardings_of(self.shapes.parameters))(
            state.parameters, translator.parameters
        )
        taken = step + Checkpoints(parent).progress(step).schedule_offset
        return state._replace(parameters=parameters), Progress(
            schedule_offset=taken * self.config.train.continue_schedule
        )

    def _batch_source(self) -> BatchSource:
        corpus, routes = self.workdir.corpus(), self.workdir.routes()
        reports = {each: corpus["directions"][str(each)] for each in directions_of(self.workdir)}
        streams = streams_of(self.config, reports, routes)
        for each in streams:
            if each.weight != 1:
                log.info("The route of %s learns from %s with a weight of %.3f", each.route, each.data, each.weight)
        packed = [self._packed[each.data][slice(*each.rows)] for each in streams]
        paths = [routes.path(each.route) for each in streams]
        source = BatchSource(self.config, self.mesh, streams, packed, np.array(paths, np.int32))
        if source.shape.padded_rows > source.shape.rows and not self.config.train.sentences_per_direction:
            log.warning(
                "Each group's %d rows are padded to %d to fit the mesh. train.batch_tokens=%d would fill them.",
                source.shape.rows, source.shape.padded_rows, math.prod(source.shape.padded),
            )  # fmt: skip
        return source

    @functools.cached_property
    def _packed(self) -> dict[Direction, Packed]:
        corpus = self.workdir.corpus()
        return {
            each: self.workdir.rows(each, corpus["directions"][str(each)]["rows"], corpus["row_length"])
            for each in directions_of(self.workdir)
        }

    def train(self, stack: contextlib.ExitStack) -> None:
        progress, source = self.progress, self._batch_source()
        log.info(
            "%s parameters on %d %s device(s); %s",
            f"{count_parameters(self.shapes.parameters):,}", self.mesh.size, jax.default_backend(),
            f"resuming from step {progress.step}" if progress.step else "compiling the step",
        )  # fmt: skip
        frozen = frozen_part(self.workdir)
        compiled = functools.cache(functools.partial(compile_step, self.model, self.config, self.shapes, frozen=frozen))
        compiled(source.shape.padded)
        first_blocks = np.zeros((source.shape.groups, len(self.model.block_counts)), np.int32)
        shared_routes = sharding.to_devices(first_blocks, self.mesh, "replicated")
        batches = stack.enter_context(contextlib.closing(source.prefetched(progress.scheduled_step + 1)))
        signal_received = stack.enter_context(stop_requests())
        if hosts.is_leader():
            self.reporter = stack.enter_context(contextlib.closing(Reporter(self.workdir, progress.step)))
        while not self.finished:
            if branching.is_due(self.config.train, progress):
                log.info("Branching into the tree after step %d", progress.step)
                self.state, progress.sharing = self._copy_first_blocks(self.state), False
            progress.step += 1
            rate = schedule.learning_rate(self.config.train, progress, progress.step)
            asked = time.perf_counter()
            batch = next(batches)
            received = time.perf_counter()
            step = compiled(batch.source.shape)
            if self.reporter:
                self.reporter.count_delays(waiting=received - asked, compiling=time.perf_counter() - received)
            if progress.sharing:
                batch = batch._replace(routes=shared_routes)
            self.state, outcome = step(self.state, batch, np.int32(progress.scheduled_step), np.float32(rate))
            # Outcomes are read one step late, so the devices always have the next step queued.
            self._read_outcomes()
            self._unread.append(outcome)
            self._after_step(rate, signal_received)
        log.info(
            "Finished at step %d. Best mean dev BLEU: %.2f, at step %s",
            progress.step,
            progress.best_bleu,
            progress.best_step,
        )

    def _read_outcomes(self) -> None:
        while self._unread:
            loss, tokens, finite = (value.item() for value in jax.device_get(self._unread.pop(0)))
            self.progress.record_step(finite)
            if self.reporter:
                self.reporter.count(loss, tokens, finite)
            if self.progress.skipped_in_a_row >= self.config.train.max_skipped_steps:
                raise RunError(
                    f"{self.progress.skipped_in_a_row} steps in a row had a non-finite loss or gradient, so training "
                    "stopped. No checkpoint holds them. Try a lower train.learning_rate in a new workdir."
                )

    def _after_step(self, rate: float, signal_received: Callable[[], int]) -> None:
        config, progress = self.config.train, self.progress
        validating = self.finished or progress.step % config.validate_every == 0
        saving = progress.step % config.checkpoint_every == 0
        # Processes must stop at the same step, and agreeing on that at every step would stall the devices.
        stopping_alone = jax.process_count() == 1 and signal_received()
        if not (validating or saving or stopping_alone or progress.step % config.log_every == 0):
            return
        self._read_outcomes()
        row = self.reporter.take_row(progress, rate, schedule.last_step(config, progress)) if self.reporter else {}
        if validating:
            row["dev"] = self._validate()
        if self.reporter:
            self.reporter.metrics.write(row)
        stop = hosts.largest(signal_received())
        if saving or stop or self.finished or progress.best_step == progress.step:
            self.save()
        if stop and not self.finished:
            raise Stopped(stop, progress.step)
        if self.reporter:
            self.reporter.restart_clock()

    def _validate(self) -> dict[str, Any]:
        config, progress = self.config.train, self.progress
        sets = {
            direction: evenly_spaced(self.workdir.pairs("dev", direction), config.validation_sentences)
            for direction in directions_of(self.workdir)
        }
        self._fill_unused_blocks()
        dev = validate(translator_of(self.workdir, self.mesh, self.state.parameters), sets, self._packed)
        progress.record_validation(dev["bleu"], dev["loss"], config.patience)
        each = ", ".join(f"{name} {scores['bleu']:.1f}" for name, scores in dev["directions"].items())
        log.info("step %d: dev loss %.3f, BLEU %.2f (%s)", progress.step, dev["loss"], dev["bleu"], each)
        if progress.stalled_at == progress.step:
            log.info("Dev BLEU has stalled; training ends at step %d", schedule.last_step(config, progress))
        return dev

    def _fill_unused_blocks(self) -> None:
        """Before the branching, this makes the tree's routes compute what the shared route does."""
        if self.progress.sharing:
            self.state = self._copy_first_blocks(self.state)

    def save(self) -> None:
        self._fill_unused_blocks()
        if self.reporter:
            self.reporter.metrics.publish()
        self.checkpoints.save(self.state._asdict(), self.progress, self.config.train.keep_checkpoints)
