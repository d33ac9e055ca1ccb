"""Holding a part still for some of the run."""

from eddyform.core.clock import Clock
from eddyform.core.errors import SettingError
from eddyform.optim.schedule import Schedule, ScheduleConfig


class FullFreezer:
    """Freezes the whole part while ``schedule`` is 1 and trains it while that is 0. Without one, always frozen."""

    def __init__(self, *, end: Clock, schedule: ScheduleConfig = None) -> None:
        try:
            self._schedule = Schedule(1 if schedule is None else schedule, end)
        except ValueError as error:
            raise SettingError("schedule", str(error)) from error

    def is_frozen(self, clock: Clock) -> bool:
        return self._schedule.at(clock.update) >= 0.5
