"""A fleet's results week by week, with chosen kinds of drift."""

from dataclasses import dataclass

import numpy as np

from heatsoak.verdicts.history import changes

WEEKS = 52


@dataclass(frozen=True)
class Year:
    """Every device drifts with a standard deviation of 1%."""

    devices: int = 512
    metrics: int = 1
    memory: float = 0.0
    """The correlation of a device's drift from one week to the next."""
    shared: float = 0.0
    """Further drift, which all devices have in common."""
    per_host: int = 1
    """This many devices drift together."""
    uneven: float = 0.0
    """The spread of the logarithms of the devices' drifts."""

    def results(self, random):
        """Logarithms, by metric, device and week."""
        drift = random.standard_normal((self.metrics, self.devices // self.per_host, WEEKS))
        for week in range(1, WEEKS):
            drift[..., week] *= np.sqrt(1 - self.memory**2)
            drift[..., week] += self.memory * drift[..., week - 1]
        drift *= 0.01 * np.exp(self.uneven * random.standard_normal((*drift.shape[:2], 1)))
        own = 0.03 * random.standard_normal((self.metrics, self.devices, 1))
        common = self.shared * random.standard_normal((self.metrics, 1, WEEKS))
        return own + common + drift.repeat(self.per_host, axis=1)

    def courses(self, results, weeks=WEEKS):
        """By metric and device, as a check after this many weeks finds them."""
        host = np.arange(self.devices) // self.per_host
        return changes.find([changes.Like(each[:, :weeks], host) for each in results], 0.02)

    def alarm(self, results, weeks=WEEKS, suspects=None):
        """It may judge only the `suspects` that a step, slope or outlier fits best."""
        for metric in self.courses(results, weeks):
            whiten, shapes, _ = changes._whitened(tuple(range(weeks)), weeks, metric.drift.wander)
            lengths = np.linalg.norm(shapes, axis=0) + 1e-9
            fits = np.abs(metric.own @ (whiten.T @ shapes / lengths)).max(axis=1)
            if any(metric[x].verdict in ("worse", "better") for x in np.argsort(-fits)[:suspects]):
                return True
        return False

    def steps_found(self, random, week, count):
        """For each of `count` devices that lose 5%: whether the third campaign dates the loss."""
        results = self.results(random)
        results[0, : count * self.per_host, week:] += np.log(0.95)
        found = self._first(results, week + 3, count)
        return [x.verdict == "worse" and abs(x.since - week) <= 1 for x in found]

    def declines_found(self, random, loss, count):
        """The same for devices that lose this share evenly over the year, at its end."""
        results = self.results(random)
        results[0, : count * self.per_host] += np.linspace(0, np.log1p(-loss), WEEKS)
        return [x.verdict == "worse" for x in self._first(results, WEEKS, count)]

    def _first(self, results, weeks, count):
        """The courses of one device on each of the first hosts."""
        metric = self.courses(results, weeks)[0]
        return [metric[host * self.per_host] for host in range(count)]
