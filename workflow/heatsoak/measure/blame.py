"""The rules by which a failure is a device's own fault."""

from collections.abc import Iterable

from heatsoak.host.pauses import SUSPENDED
from heatsoak.measure.messages import LaneResult
from heatsoak.sampling.recorder import Recorder
from heatsoak.store.facts import sensed_device
from heatsoak.store.outcomes import Outcome


def mark_outliers(results: list[LaneResult]) -> None:
    """A GPU that crashed is at fault if at least half of its model succeeded at the same work."""
    outcomes = [result.outcome for result in results]
    for own in (x.outcome for x in results if x.crashed and x.outcome.on_gpu):
        alike = [x for x in outcomes if (x.model, x.columns) == (own.model, own.columns)]
        sound = {x.device_id for x in alike if x.status == "ok"} - {own.device_id}
        failed = {x.device_id for x in alike if x.status == "failed"}
        own.at_fault = len(sound) >= len(failed)


def mark_shared_gpu(results: list[LaneResult], trials: Iterable[LaneResult]) -> None:
    """A bad GPU also fails the lanes that copy to it. Keep only its own lanes' failures.

    It is the only GPU that all crashed copies have in common, and all their other GPUs must have
    copied without it. `trials` are further copies, which count only as evidence.
    """
    copies = [x for x in results if x.peers and x.outcome.on_gpu]
    evidence = [({x.outcome.device_id, *x.peers}, x) for x in (*copies, *trials)]
    crashes = [gpus for gpus, x in evidence if x.crashed]
    sound = {gpu for gpus, x in evidence if x.outcome.status == "ok" for gpu in gpus}
    suspects = set.intersection(*crashes) if crashes else set()
    if len(suspects) != 1 or not set.union(*crashes) - suspects <= sound:
        return
    (bad,) = suspects
    failed = [x.outcome for x in copies if x.crashed]
    if any(outcome.device_id == bad for outcome in failed):
        for outcome in failed:
            outcome.at_fault = outcome.device_id == bad
            if not outcome.at_fault:
                outcome.withdraw(f"its peer {bad} failed: {outcome.reason}")


def excuse_suspended(outcomes: Iterable[Outcome]) -> None:
    """A pause counts as slowness, and can trip a timeout. It explains no fault of a device."""
    for outcome in outcomes:
        if outcome.status in ("ok", "not_measured"):
            outcome.withdraw(SUSPENDED)
        elif outcome.status == "failed" and not (outcome.at_fault or outcome.wrong_values):
            outcome.withdraw(f"{SUSPENDED}; {outcome.reason}")


def fail_too_hot(outcomes: list[Outcome], limit: float, recorder: Recorder) -> None:
    """For `max_temperature`: fail each outcome whose device is too hot or cannot be read."""
    # Some of AMD's CPUs give only Tctl.
    readings = recorder.latest("control_temperature") | recorder.latest("temperature")
    for outcome in outcomes:
        own = sensed_device(recorder.facts, outcome.device_id)
        # A lane without a device is a program, which may heat any device.
        watched = {device: x for device, x in readings.items() if device == own or not own}
        if not watched:
            what = "its temperature cannot" if own else "no device's temperature can"
            outcome.status, outcome.reason = "failed", f"max_temperature is set, but {what} be read"
        elif (hottest := max(watched.values())) > limit:
            reason = f"reached {hottest:g} °C; max_temperature is {limit:g}"
            device = max(watched, key=watched.__getitem__)
            outcome.reason = reason if own else f"{device} {reason}"
            outcome.status, outcome.at_fault = "failed", True
