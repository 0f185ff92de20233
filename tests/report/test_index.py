from heatsoak.report import index


def test_only_files_that_an_earlier_build_wrote_are_deleted(tmp_path):
    (tmp_path / "tables").mkdir()
    for name in ("first_release", "earlier", "current", "own"):
        (tmp_path / "tables" / name).touch()
    index.replace(tmp_path, index.Index(["tables/earlier", "tables/current"]))
    (tmp_path / ".built").write_text("tables/first_release\ntables/current\n")
    index.replace(tmp_path, made := index.Index(["tables/current"]))
    assert {path.name for path in tmp_path.glob("tables/*")} == {"current", "own"}
    assert index.read(tmp_path) == made
