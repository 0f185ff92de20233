"""The manual's reference pages agree with the code."""

import re
import shutil
import textwrap
from dataclasses import fields

import doc_tables
import pytest
import yaml

import heatsoak
from heatsoak.config.models import loaded
from heatsoak.plan import points
from heatsoak.store.manifest import Manifest
from heatsoak.store.outcomes import Outcome
from heatsoak.store.records import Record
from heatsoak.store.traces import Trace

ROOT = heatsoak.project_files()
PAGES = [ROOT / "README.md", ROOT / "config/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def examples(page, language):
    found = re.findall(rf"```{language}\n(.*?) *```", page.read_text(), re.DOTALL)
    return [textwrap.dedent(each) for each in found]


def whole_configs():
    """Those with a plug-in need its file, and have their own tests."""
    for page in PAGES:
        for number, text in enumerate(examples(page, "yaml"), start=1):
            if re.search("^experiments:", text, re.MULTILINE) and "plugins:" not in text:
                yield pytest.param(text, id=f"{page.stem}-{number}")


def test_generated_tables_are_current():
    pages = [page.read_text() for page in PAGES]
    assert [doc_tables.updated(page) for page in pages] == pages, "run `make reference`"
    assert set(re.findall(r"<!-- generated: (\S+) -->", "".join(pages))) == set(doc_tables.TABLES)


@pytest.mark.parametrize("text", list(whole_configs()))
def test_example_configs_expand_to_points(text, tmp_path, monkeypatch):
    # Only a real cluster can say what `all` is.
    (tmp_path / "config.yaml").write_text(text.replace("nodes: all", "nodes: n1"))
    monkeypatch.chdir(tmp_path)
    with loaded(tmp_path / "config.yaml", {}) as config:
        requested = points.expand(config, slurm=bool(config.targets), searches={})
    assert {each.point.experiment for each in requested} == set(yaml.safe_load(text)["experiments"])


def anchors(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_links_to_headings_find_them():
    broken = [
        f"{page.name}: {file}#{anchor}"
        for page in PAGES
        for file, anchor in re.findall(r"\]\(((?:[\w./-]+\.md)?)#([^)]+)\)", page.read_text())
        if anchor not in anchors(page.parent / file if file else page)
    ]
    assert broken == []


@pytest.mark.parametrize("stored", [Record, Outcome, Trace, Manifest])
def test_the_record_format_lists_every_field(stored):
    first_cells = re.findall(r"^\| (.*?) \|", (ROOT / "docs/records.md").read_text(), re.MULTILINE)
    listed = set(re.findall(r"`(\w+)(?:\.bin|\.txt)?`", " ".join(first_cells)))
    assert {each.name for each in fields(stored)} - listed == set()


def test_a_record_can_be_read_as_the_manual_shows(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "results/baseline")
    monkeypatch.chdir(tmp_path)
    (example,), names = examples(ROOT / "docs/records.md", "python"), {}
    exec(example, names)
    assert 0 < names["samples"]["channel"].max() < len(names["record"]["trace"]["channels"])
