from support.commands import heatsoak


def test_verbose_lists_each_job_and_its_pending_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text("experiments: {e: {workload: gemm, size: 77, repeats: 2}}")
    assert "size=77" not in heatsoak("plan", "--configfile", "c.yaml").out
    listed = heatsoak("plan", "-v", "--configfile", "c.yaml").out
    assert "\njob e-" in listed
    assert listed.count("size=77") == 2
