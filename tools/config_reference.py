"""The config's JSON Schema and its README, both made from the models."""

import inspect
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from heatsoak import units, workloads
from heatsoak.config.models import MATRIX_KEYS, Conditions, Config, Options, Slurm, Target
from heatsoak.workloads.base import DeviceWorkload, Workload

_INTRODUCTION = """\
# The config

The config says what to measure, and where. This page lists every key. The
[glossary](../docs/words.md) explains words such as campaign, experiment and point.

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

This config measures matrix products of four sizes on the CPU and on the GPUs. It leaves out the
largest size on the CPU. [examples/](examples) has complete configs for common tasks.

`snakemake` reads `config/config.yaml`. With `--configfile FILE`, it reads only that file.
`heatsoak plan` checks the config, and shows what would run.

<!-- `make reference` writes this page and config.schema.json from the models. -->

## Writing values

| value | examples | notes |
| --- | --- | --- |
| list | `[cpu, gpu]` | A list makes a workload's key an axis. Every combination is measured |
| range | `256B..1GiB`, `1..64` | Each value is twice the one before. None exceeds the upper end |
| duration | `500ms`, `2 min`, `1h30m`, `1:30:00` | A number without a unit means seconds |
| size | `4GB`, `4 GiB` | GB means 10^9 bytes, and GiB means 2^30 bytes |
| count | `4096`, `1e6`, `500_000` | |

Letter case does not matter in units, in words such as `FP64`, or in the keys of an experiment.

A duration may be up to a year, and a size or a count up to 10^18. A config may have up to a million
points and ten million runs.

## On the command line

| option of `snakemake` | effect |
| --- | --- |
| `--config campaign=new` | Sets a top-level key |
| `--config repeats=5` | Sets a key under `defaults` |
| `--config "sampling={interval: 10ms}"` | Changes one key of a section, and keeps the others |
| `--config redo=X` | Measures again. X is an experiment, a host list, or `skipped` |
| `--config redo=retest` | Measures again what `heatsoak accept` lists for retest |
| `--forceall` | Measures everything again |
| `--config local=true` | Measures this host, even if the config has `targets` |

Failed runs are always tried again, without any option. Earlier attempts are kept.

A config with `targets` needs `--profile slurm` or `local=true`. This protects the login node from
an accidental load.
"""
_TOGETHER = """
### `together`

Use `together` instead of `workload` to [run several workloads at once](../docs/burns.md#together).
It is a list of two or more members, each with a `workload` and its keys. Each member first runs
alone, and then all run at the same time. The metric `slowdown` compares the two results.

You may write `duration` and `warmup` beside the list. With `solo: false`, the members do not run
alone, so there is no `slowdown`.
"""


def readme() -> str:
    parts = [_INTRODUCTION, _section("## Top level", Config), _section("## Experiments", Options)]
    parts += [f"| `{key}` | | {text} |\n" for key, text in MATRIX_KEYS.items()]
    parts.append(_section("## Conditions", Conditions))
    links = ", ".join(f"[`{name}`](#{name})" for name in (*workloads.names(), "together"))
    parts.append(f"\n## Workloads\n\nThe workloads are {links}.\n")
    parts.append(_section("### Common keys", DeviceWorkload))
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
    text, rows = inspect.cleandoc(model.__doc__ or ""), []
    keys_of: dict[type[BaseModel], list[str]] = defaultdict(list)
    for key, field in model.model_fields.items():
        if key in inherited and repr(field) == repr(inherited[key]):
            continue
        meaning = " ".join((field.description or "").split())
        if choices := _choices(field.annotation):
            meaning = f"{_listing(choices, 'or')}. {meaning}"
        rows.append(f"| `{key}` | {_default(field)} | {meaning} |\n")
        for inner in _models(field.annotation) if model is not Config else ():
            keys_of[inner].append(key)
    if inherited:
        link = "[`slurm`](#slurm) keys" if base is Slurm else "[common keys](#common-keys)"
        text += f"\n\nIt also accepts the {link} {_listing(inherited, 'and')}."
    nested = [_section(f"#### Under {_listing(keys, 'or')}", x) for x, keys in keys_of.items()]
    table = "\n| key | default | meaning |\n| --- | --- | --- |\n" + "".join(rows) if rows else ""
    return f"\n{heading}\n\n{text}\n{table}{''.join(nested)}"


def _listing(words: Iterable[str], conjunction: str) -> str:
    *others, last = (f"`{word}`" for word in words)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if not isinstance(field.default, str | int | float) or field.default == "":
        return ""
    parsers = [getattr(each, "func", None) for each in field.metadata]
    for parser, show in ((units.seconds, units.show_seconds), (units.size_bytes, units.show_bytes)):
        if parser in parsers:
            return f"`{show(float(field.default))}`"
    if units.share in parsers:
        return f"`{100 * float(field.default):g}%`"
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
