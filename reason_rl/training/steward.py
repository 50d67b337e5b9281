"""Decides, on all ranks alike, when a run validates, saves and stops."""

import math
import signal
import threading
import time
from typing import TYPE_CHECKING, Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState

from reason_rl.errors import UserError
from reason_rl.terminal import say

if TYPE_CHECKING:
    from reason_rl.training.trainer import ReasoningTrainer


class NoStepsLeft(Exception):
    """The checkpoint is of the last step. The Trainer would take one more before it looked at the count."""


class Steward(TrainerCallback):
    def __init__(self, trainer: "ReasoningTrainer") -> None:
        self._trainer = trainer
        self.best: dict[str, Any] = {}  # the step, accuracy and length of the best validation so far
        self.stopped_early = False
        self._earlier_handlers: dict[int, Any] = {}
        self._signalled = self._save_due = self._validation_due = False
        self._saved_at, self._saved_step = time.monotonic(), trainer.plan.start.step

    def on_train_begin(self, args: Any, state: TrainerState, *_: Any, **__: Any) -> None:
        if state.global_step >= state.max_steps:
            raise NoStepsLeft
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGUSR1):
                self._earlier_handlers[number] = signal.signal(number, self._note_signal)

    def release_signals(self) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler)

    def _note_signal(self, *_: Any) -> None:
        self._signalled = True

    def _on_any_rank(self, wish: bool) -> bool:
        accelerator = self._trainer.accelerator
        return bool(accelerator.gather(torch.tensor([int(wish)], device=accelerator.device)).any())

    def _stop_is_wanted(self) -> bool:
        return self._on_any_rank(self._signalled or self._trainer.folder.stop_file.exists())

    def _stop(self, state: TrainerState, control: TrainerControl) -> None:
        self.stopped_early = control.should_training_stop = True
        if state.is_world_process_zero:
            say(f"Asked to stop: the same command resumes from the checkpoint of step {state.global_step}.")

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._trainer.clock.take()  # validation and saving are no part of a step
        self._trainer.clock.switch("update")

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        trainer = self._trainer
        trainer.end_step()
        trainer.clock.switch("bookkeeping")
        overdue = time.monotonic() - self._saved_at > trainer.recipe.training.save_minutes * 60
        stop, overdue = self._stop_is_wanted(), self._on_any_rank(overdue and args.save_strategy != "no")
        is_last = state.global_step >= state.max_steps
        self._save_due |= control.should_save or overdue or stop or (is_last and args.save_strategy != "no")
        self._validation_due |= control.should_evaluate
        ready = is_last or trainer.plan.batching.generates_after(state.global_step)
        control.should_save = ready and self._save_due
        control.should_evaluate = ready and self._validation_due
        control.should_log |= control.should_save or control.should_evaluate or is_last  # so on_log sees the gradient
        if stop and ready and not is_last:
            self._stop(state, control)
            control.should_evaluate = False  # the time before the kill is for the checkpoint
        if ready:
            self._save_due = self._validation_due = False

    def on_epoch_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        control.should_save &= state.global_step != self._saved_step
        control.should_evaluate &= not self.stopped_early

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, logs: dict[str, Any], **_: Any) -> None:
        # float16 overflows by design, and its scaler skips those steps.
        if not args.fp16 and not math.isfinite(logs.get("grad_norm") or 0):
            raise UserError(
                f"The gradient is not finite at step {state.global_step}. The run stopped without saving that step. "
                "Lower learning_rate, and resume with --training.allow_changes true."
            )

    def on_evaluate(
        self, args: Any, state: TrainerState, control: TrainerControl, metrics: dict[str, float], **_: Any
    ) -> None:
        if not self._trainer.recipe.training.keep_best or args.save_strategy == "no" or state.global_step == 0:
            return
        accuracy, length = metrics["eval_accuracy"], metrics["eval_length"]
        if not self.best or (accuracy, -length) > (self.best["accuracy"], -self.best["length"]):
            self.best = {"step": state.global_step, "accuracy": accuracy, "length": length}
            control.should_save = state.global_step != self._saved_step

    def on_save(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._saved_at, self._saved_step = time.monotonic(), state.global_step
        if not control.should_training_stop and self._stop_is_wanted():  # asked during the validation or the save
            self._stop(state, control)
