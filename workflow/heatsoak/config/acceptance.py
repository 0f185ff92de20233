"""The config's `plots:` and `accept:` sections. Changing them measures nothing."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from heatsoak import units
from heatsoak.workloads.fields import AnyCase, Model


def _limit(value: object) -> float | str:
    """A number, or its text if it has a unit: the results decide what it is converted to."""
    number, unit = units.read_limit(value)
    return number if unit == (1, "") else str(value).strip()


def as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Share = Annotated[float, BeforeValidator(units.share)]
Limit = Annotated[float | str, BeforeValidator(_limit)]
Format = Annotated[Literal["png", "svg", "pdf"], AnyCase]


class Layout(Model):
    """The layout of an experiment's plot."""

    x: str | None = None
    """The axis to plot along x. It can also be `device`, `host` or `model`. By default it is
    `size`, if that varies."""
    colour: str | None = None
    """The axis whose values get different colours. By default, each device gets a colour."""
    facets: Annotated[list[str], BeforeValidator(as_list)] = Field(default=[])
    """The axes that get a panel for each of their values."""

    @model_validator(mode="before")
    @classmethod
    def _either_spelling(cls, data: Any) -> Any:
        if isinstance(data, dict) and "colour" not in data:
            return {"colour" if key == "color" else key: value for key, value in data.items()}
        return data


class Plots(Layout):
    """How the report draws its plots. If you change this section, nothing is measured again."""

    experiments: dict[str, Layout] = Field(default={})
    """`x`, `colour` and `facets` for single experiments, under each experiment's name."""
    timelines: Annotated[int, Field(ge=0, le=200)] | None = None
    """How many runs get a timeline. Failed runs and outliers come first. By default, these and one
    run of each experiment get one, up to 20 in all."""
    formats: Annotated[list[Format], BeforeValidator(as_list)] = Field(default=[])
    """Also save each plot as `svg` or `pdf`, beside its PNG."""


class Floor(Model):
    """A limit for a device's median result. It applies whatever the other devices do."""

    metric: str
    """The metric, such as `flops`, `bandwidth` or `power`."""
    min: Limit | None = None
    """The lowest value that passes, such as `50 TFLOP/s` or `3.9 TB/s`."""
    max: Limit | None = None
    """The highest value that passes, such as `10 ms`."""
    experiment: str | None = None
    """Apply the limit only to this experiment."""
    model: str | None = None
    """Apply it only to devices whose model name contains this text, in any letter case."""
    where: dict[str, str | int | float] = Field(default={})
    """Apply it only where these axes have these values, such as `{device: gpu, size: 8192}`."""

    @classmethod
    def from_text(cls, text: str) -> Self:
        """From a command line's 'flops>=50T' or 'time<=10ms'."""
        if not (match := re.fullmatch(r"\s*([^<>=]+?)\s*([<>])=?(.+)", text)):
            raise ValueError(f"'{text}' is not a floor; write it like 'flops>=50T' or 'time<=10ms'")
        bound = {"min" if match[2] == ">" else "max": _limit(match[3])}
        return cls.model_validate({"metric": match[1], **bound})

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("a floor needs `min` or `max`")
        return self


class Accept(Model):
    """The limits that [`heatsoak accept`](../docs/verdicts.md), `heatsoak compare` and the report
    use. A device's peers are the devices of the same model that did the same work. The spread is a
    robust estimate of their standard deviation."""

    floors: Annotated[list[Floor], BeforeValidator(as_list)] = Field(default=[])
    """Your own limits for results. If a device has too few peers, it can pass only with a floor or
    a known peak."""
    fail_deviation: Share = 0.05
    """A device is suspect if it is this much worse than its peers. It fails if the difference is
    also larger than their noise."""
    gross_deviation: Share = 0.13
    """A device fails if it is this much worse than its peers, however noisy they are. One peer is
    enough. A result is inconclusive if it is this much better, and the difference is larger than
    their noise."""
    suspect_deviation: Share = 0.02
    """A device is suspect if it is this much worse than its peers, and also `z_score` spreads away
    from them."""
    peak_deviation: Share = 0.07
    """A GPU fails if it is this much slower than [a sound GPU of its model](../docs/peaks.md). Its
    peers do not matter for this."""
    z_score: Annotated[float, Field(gt=0)] = 3.5
    """A device is an outlier if it is this many spreads away from its peers. To fail a device,
    heatsoak uses a higher number when there are many devices and points."""
    min_peers: Annotated[int, Field(ge=3)] = 3
    """The smallest number of devices of one model that can pass by comparison with each other."""
    max_throttled: Share = 0.05
    """A device fails if hardware slowdown, heat or the power brake throttles it for more than this
    share of a point's time."""
    max_temperature: float | None = None
    """In °C. A device fails if its peak temperature is higher."""
    max_corrected_ecc: Annotated[int, Field(ge=0)] = 0
    """How many corrected memory errors a device may have. One uncorrected error always fails it."""
    min_effect: Share = 0.02
    """The smallest change from the baseline campaign that counts as better or worse."""

    @model_validator(mode="before")
    @classmethod
    def _without_the_old_default(cls, data: Any) -> Any:
        """A format 1 manifest holds every key but the two later ones, and `min_peers` was 4."""
        old_keys = cls.model_fields.keys() - {"gross_deviation", "peak_deviation"}
        if isinstance(data, dict) and data.keys() == old_keys and data["min_peers"] == 4:
            return {key: value for key, value in data.items() if key != "min_peers"}
        return data
