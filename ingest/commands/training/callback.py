"""`record`, called by the `transformers` Trainer."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from transformers import TrainerCallback, TrainingArguments

from eigenhouse.ingest import engine
from eigenhouse.ingest.analyzers.options import HEALTH, options_by_probe
from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.basics.settings import require_count
from eigenhouse.ingest.commands.chosen_heads import heads_listed
from eigenhouse.ingest.commands.training.gradients import Gradients, gradient_norms, gradients_of
from eigenhouse.ingest.commands.training.logged import (
    Place,
    Rows,
    metric_rows,
    numbers_in,
    setting_rows,
    store_rows,
)
from eigenhouse.ingest.commands.training.recording import step_request
from eigenhouse.ingest.commands.training.trainer_log import TrainerLog
from eigenhouse.ingest.engine.failures import as_failure
from eigenhouse.ingest.engine.telling import say_if_too_short
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.names import check_name
from eigenhouse.warehouse.tables.training import GRADIENT_NORMS, RECORDED_SETTINGS
from eigenhouse.warehouse.writing import Location, Store, check_place, labels_of

# The Trainer's other arguments are paths, credentials, and how it saves and reports.
_HYPERPARAMETERS = (
    *("learning_rate", "lr_scheduler_type", "warmup_steps", "max_steps", "num_train_epochs", "seed"),
    *("optim", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm"),
    *("per_device_train_batch_size", "gradient_accumulation_steps", "world_size"),
    *("bf16", "fp16", "label_smoothing_factor"),
)


class EigenhouseCallback(TrainerCallback):
    """Records the model before training, after it, and `every` so many steps or else whenever it is saved.

    It also stores the Trainer's log, its hyperparameters and any further `settings`, and prints each new
    incident. A mistake raises EigenhouseError before the first step. Later, a failure is logged and kept in
    `failed` by step, and training goes on. The other arguments are those of `record`, but the analyzers
    default to `health`.
    """

    def __init__(
        self,
        model: str,
        *,
        every: int | None = None,
        phase: str | None = None,
        tokenizer: Any = None,
        warehouse: Location = None,
        force: bool = False,
        settings: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        check_name(model, "model")
        check_place(phase, None)
        if every is not None:
            require_count(every, "every", 1)
        if options.get("analyzers") is None:
            options["analyzers"] = [HEALTH]
        # A query is run now, so that every step of the curve edits the same heads.
        options |= heads_listed(options_by_probe(options)[0], Store(warehouse), model, model)
        self._settings = {} if settings is None else settings
        setting_rows(self._settings)
        self.failed: dict[int, str] = {}
        self._model, self._every, self._phase, self._tokenizer = model, every, phase, tokenizer
        self._store = Store(warehouse)
        self._options = options | {"warehouse": self._store.path, "force": force}
        self._last_step: int | None = None
        self._log = TrainerLog(self._store)
        self._gradients: Gradients = {}
        self._norms: dict[int, Rows] = {}  # of the latest step that may be recorded

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        _refuse_sharding(args, given.get("model"))
        if not state.is_world_process_zero:
            return
        self._log = TrainerLog(self._store)
        place = self._record(state.global_step, given)
        with self._going_on(state, "The settings at step"):
            settings = {RECORDED_SETTINGS: setting_rows({**_hyperparameters(args), **self._settings})}
            # If the run was begun without the callback, its first checkpoint holds the earlier log too.
            known = labels_of(self._store, self._model)
            steps = [step for name, step in known.step_of.items() if known.phase_of.get(name) == self._phase]
            if place.step == min(steps):
                for entry in state.log_history:
                    self._log.add(metric_rows(_logged(entry), state.global_step))
            store_rows(self._store, place, settings)

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # The Trainer clears the gradients before it says whether this step is saved, so hold on to them now.
        if state.is_world_process_zero:
            self._gradients = gradients_of(given.get("model"))

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        gradients, self._gradients = self._gradients, {}
        is_due = control.should_training_stop or (self._every and state.global_step % self._every == 0)
        if gradients and (is_due or (self._every is None and _may_be_saved(args, state, control))):
            self._norms = {state.global_step: gradient_norms(given["model"], gradients, self._options)}
        del gradients
        if is_due:
            self._try_to_record(state, given)
        if is_due and state.is_world_process_zero and not control.should_log:
            with self._going_on(state, "The log up to step"):
                self._log.store()

    def on_log(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        with self._going_on(state, "The log up to step"):
            self._log.add(metric_rows(_logged(given["logs"]), state.global_step))
            if self._log.is_due or state.global_step == self._last_step:
                self._log.store()

    def on_save(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if control.should_training_stop or self._every is None:
            self._try_to_record(state, given)
        with self._going_on(state, "The log up to step"):
            self._log.store()

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # With `load_best_model_at_end`, the model may by now hold an earlier step's weights, which must not
        # be recorded as those of the last step.
        if not args.load_best_model_at_end:
            self._try_to_record(state, given)
        if state.is_world_process_zero:
            with self._going_on(state, "The log up to step"):
                self._log.store()
                say_if_too_short(self._store, [self._model])

    @contextmanager
    def _going_on(self, state: Any, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # no measurement is worth a training run
            reason = as_failure(error).reason
            self.failed.setdefault(state.global_step, reason)
            log.warning("%s %d of %s was not recorded: %s", what, state.global_step, self._model, reason)

    def _try_to_record(self, state: Any, given: dict[str, Any]) -> None:
        if state.is_world_process_zero and state.global_step != self._last_step:
            with self._going_on(state, "Step"):
                self._record(state.global_step, given)

    def _record(self, step: int, given: dict[str, Any]) -> Place:
        self._last_step = step
        processor = given.get("processing_class") if self._tokenizer is None else self._tokenizer
        tokenizer = getattr(processor, "tokenizer", processor)
        options = self._options | {"tokenizer": tokenizer if hasattr(tokenizer, "get_vocab") else None}
        request = step_request(given["model"], self._model, step, self._phase, options)
        request.begins_run = step == 0
        engine.run(request)
        self._log.begin_piece(place := Place.of(request))
        store_rows(self._store, place, {GRADIENT_NORMS: self._norms.pop(step, [])})
        return place


def _logged(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return the numbers of a log entry, with a loss of 0 as NaN if the gradient's norm is NaN.

    The Trainer leaves NaN out of its mean loss, and so logs 0 once a run has diverged.
    """
    numbers = numbers_in(entry)
    is_hidden = numbers.get("loss") == 0 and math.isnan(numbers.get("grad_norm", 0))
    return numbers | {"loss": math.nan} if is_hidden else numbers


def _may_be_saved(args: Any, state: Any, control: Any) -> bool:
    ends_epoch = float(state.epoch or 0).is_integer()
    return bool(control.should_save or (ends_epoch and args.save_strategy in ("epoch", "best")))


def _hyperparameters(args: Any) -> dict[str, Any]:
    """Return the Trainer's, and the numbers that a subclass of its arguments adds, such as DPO's `beta`."""
    added = {field.name for field in fields(args)} - {field.name for field in fields(TrainingArguments)}
    own = numbers_in({name: getattr(args, name, None) for name in sorted(added)})
    return {name: getattr(args, name, None) for name in _HYPERPARAMETERS} | own


def _refuse_sharding(args: Any, model: Any) -> None:
    from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled
    from transformers.integrations.fsdp import is_fsdp_managed_module

    # `accelerate launch` sets FSDP up through the environment, and leaves the Trainer's arguments alone.
    launched = os.environ.get("ACCELERATE_USE_FSDP", "").lower() in ("true", "1", "yes")
    wrapped = model is not None and any(map(is_fsdp_managed_module, model.modules()))
    # Every process raises this, since one that went on alone to gather the weights would wait for ever.
    if args.fsdp or launched or wrapped or is_deepspeed_zero3_enabled():
        raise EigenhouseError(
            "With FSDP or DeepSpeed ZeRO-3, no process holds the whole model. Remove the callback, and "
            "measure the saved checkpoints with `eigenhouse ingest sweep`."
        )
