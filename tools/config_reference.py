"""The config's JSON Schema and its README, both made from the models."""

import inspect
import json
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from heatsoak import units, workloads
from heatsoak.config.models import MATRIX_KEYS, Conditions, Config, Options, Slurm, Target
from heatsoak.workloads.base import DeviceWorkload, Workload

_INTRODUCTION = """\
# The config

`snakemake` reads `config/config.yaml`, or the file given with `--configfile`, which replaces it.
`heatsoak plan` checks it and shows what would run. [examples/](examples) has one for each real job.

```yaml
campaign: baseline
defaults: {duration: 10s, warmup: 1s, repeats: 3}
experiments:
  dgemm:
    workload: gemm
    device: [cpu, gpu]
    size: 1024..8192
    exclude: [{device: cpu, size: 8192}]
```

- **Axes.** Any workload key may be a list. An experiment has a point for each combination.
- **Ranges.** `256B..1GiB` and `1..64` double at each step, up to the last value that fits.
- **Units.** Durations look like `500ms`, `2 min`, `1h30m` or `1:30:00`, and a bare one counts
  seconds. Sizes look like `4GB` (10^9) or `4 GiB` (2^30), and counts like `4096`, `1e6` or
  `500_000`. Letter case does not matter in units, in words such as `FP64`, or in an experiment's
  keys.
- **Overrides.** `--config campaign=new` sets a top-level key, `--config repeats=5` sets a
  default, and `--config "sampling={interval: 10ms}"` merges into a section.
- **Measuring again.** Failed runs are retried unasked. `--config redo=X` repeats the runs of an
  experiment, of a host list, or those that were `skipped`. `redo=retest` measures exactly what
  `heatsoak accept` lists for retest, and `--forceall` repeats all. Earlier attempts are kept.
- **Login nodes.** A config with `targets` measures only under `--profile slurm`, unless given
  `--config local=true`.
- **Limits.** A plan may have a million points and ten million runs. A duration may be a year, and
  a size or count 10^18.

<!-- `make reference` writes this page and config.schema.json from the models. -->
"""
_TOGETHER = """
### `together`

Instead of `workload`, a list of two or more entries, each with a `workload` and its keys. Each
runs alone and then all run at once, which gives each one's `slowdown`. `duration` and `warmup`
may stand beside the list. `solo: false` leaves out the runs alone, and so the slowdown.
"""


def readme() -> str:
    parts = [_INTRODUCTION, _section("## Top level", Config), _section("## Experiments", Options)]
    parts += [f"| `{key}` | | {text} |\n" for key, text in MATRIX_KEYS.items()]
    parts.append(_section("## Conditions", Conditions))
    parts.append(_section("## Workloads", DeviceWorkload))
    for name in workloads.names():
        parts.append(_section(f"### `{name}`", workloads.model(name), DeviceWorkload))
    parts.append(_TOGETHER)
    for key, field in Config.model_fields.items():
        for model in _models(field.annotation):
            parts.append(_section(f"## `{key}`", model, Slurm if model is Target else None))
    return "".join(parts)


def _models(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for inner in get_args(annotation) for model in _models(inner)]


def _section(heading: str, model: type[BaseModel], base: type[BaseModel] | None = None) -> str:
    inherited = base.model_fields if base and issubclass(model, base) else {}
    text, rows, nested = inspect.cleandoc(model.__doc__ or ""), [], []
    for key, field in model.model_fields.items():
        if key in inherited and repr(field) == repr(inherited[key]):
            continue
        meaning = " ".join((field.description or "").split())
        if choices := _choices(field.annotation):
            meaning = f"{', '.join(f'`{word}`' for word in choices)}. {meaning}"
        rows.append(f"| `{key}` | {_default(field)} | {meaning} |\n")
        if model is not Config:
            nested += [_section(f"#### Under `{key}`", each) for each in _models(field.annotation)]
    if inherited:
        text += f" It also takes {', '.join(f'`{key}`' for key in inherited)}, as above."
    table = "\n| key | default | meaning |\n| --- | --- | --- |\n" + "".join(rows) if rows else ""
    return f"\n{heading}\n\n{text}\n{table}{''.join(nested)}"


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if not isinstance(field.default, str | int | float) or field.default == "":
        return ""
    parsers = [getattr(each, "func", None) for each in field.metadata]
    for parser, show in ((units.seconds, units.show_seconds), (units.size_bytes, units.show_bytes)):
        if parser in parsers:
            return f"`{show(float(field.default))}`"
    return f"`{json.dumps(field.default)}`".replace('"', "")


def _choices(annotation: Any) -> list[str]:
    """A Literal's choices."""
    return [each for each in get_args(annotation) if isinstance(each, str)]


def schema() -> dict[str, Any]:
    """For editors. It knows keys and types; `heatsoak plan` also checks values."""
    top: dict[str, Any] = _as_typed(Config.model_json_schema())
    common = _as_typed(Options.model_json_schema())["properties"]
    common |= {key: {"description": text} for key, text in MATRIX_KEYS.items()}
    common |= {key: {"description": x.description} for key, x in Conditions.model_fields.items()}
    entries = {name: _entry(workloads.model(name), top["$defs"]) for name in workloads.names()}
    every: dict[str, Any] = {key: {} for entry in entries.values() for key in entry["properties"]}
    for name, entry in entries.items():
        top["$defs"][name] = entry | {
            "properties": entry["properties"] | {key: {} for key in common}
        }
    member = {
        "type": "object",
        "properties": {"workload": _as_typed({"enum": list(entries)})},
        "allOf": [
            {
                "if": {"properties": {"workload": {"const": name}}, "required": ["workload"]},
                "then": {"$ref": f"#/$defs/{name}"},
            }
            for name in entries
        ],
    }
    top["$defs"]["member"] = member
    experiment = {
        "$ref": "#/$defs/member",
        "properties": common | {"together": {"type": "array", "items": {"$ref": "#/$defs/member"}}},
        "oneOf": [{"required": ["workload"]}, {"required": ["together"]}],
    }
    built_in = {
        "experiments": {"additionalProperties": experiment},
        "defaults": {"properties": every | common, "additionalProperties": False},
    }
    # The schema cannot know the workloads and keys that plug-ins add.
    top |= {"if": {"required": ["plugins"]}, "else": {"properties": built_in}}
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return draft | top | {"patternProperties": {"^x-": {}}}


def _entry(model: type[Workload], definitions: dict[str, Any]) -> dict[str, Any]:
    entry: dict[str, Any] = _as_typed(model.model_json_schema())
    definitions |= entry.pop("$defs", {})
    keys: dict[str, Any] = {key: {} for key in ["workload", *sorted(model.ignores)]}
    for key, value in entry.get("properties", {}).items():
        about = {"description": value.pop("description", "")}
        axis = {"anyOf": [value, {"type": "array", "items": value, "minItems": 1}]}
        keys[key] = about | (value if key in model.whole else axis)
    # A required key may come from `defaults`.
    return {"properties": keys, "additionalProperties": entry["additionalProperties"]}


def _as_typed(node: Any) -> Any:
    """pydantic describes values as they are after parsing. People type '2 GiB', 'FP64' and 64."""
    if isinstance(node, list):
        return [_as_typed(each) for each in node]
    if not isinstance(node, dict):
        return node
    typed = {
        key: _as_typed(value)
        for key, value in node.items()
        if not (key == "title" and isinstance(value, str))
    }
    if isinstance(typed.get("enum"), list):
        typed["enum"] += [each.upper() for each in typed["enum"] if isinstance(each, str)]
    elif typed.get("type") in ("integer", "number", "string"):
        typed["type"] = ["number", "string"]
    elif typed.get("type") == "array":
        typed["type"] = ["array", "string"]
    return typed


if __name__ == "__main__":
    Path("config/README.md").write_text(readme())
    Path("config/config.schema.json").write_text(json.dumps(schema(), indent=1) + "\n")
