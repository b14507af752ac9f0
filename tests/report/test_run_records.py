"""Data notes, runs without a test score, and curves that lack some epochs."""

import json

from synthetic_runs import get_groups, make_run, run_report

from seedbed.report.comparison.leaderboards import build_leaderboards
from seedbed.report.render.diagnoses import diagnose_run
from seedbed.report.render.figures import build_training_curves
from seedbed.report.render.summary import print_run_summary
from seedbed.results.runs import read_run

NOTE = "Split by <b>patient_id</b> & [red]100%."


def test_data_notes_are_in_every_format_as_text(tmp_path, capsys):
    run = make_run(tmp_path, data_notes=[NOTE])
    print_run_summary(run, "")
    assert run_report(tmp_path)["boards"][0]["data_notes"] == [NOTE]
    assert capsys.readouterr().out.count(NOTE) == 2
    expected = {
        "html": "Split by &lt;b&gt;patient_id&lt;/b&gt; &amp; [red]100%.",
        "md": r"Split by &lt;b>patient_id&lt;/b> &amp; \[red\]100%.",
        "tex": r"patient\_id\textless{}/b\textgreater{} \& {[}red{]}100\%.",
    }
    for suffix, text in expected.items():
        assert text in (tmp_path / f"report.{suffix}").read_text("utf-8")


def test_untested_runs_are_ranked_on_validation_without_verdicts(tmp_path, capsys):
    for model, error in (("gru", 3.0), ("mlp", 1.0)):
        for seed in (1, 2):
            path = make_run(tmp_path, model, seed, error) / "result.json"
            record = json.loads(path.read_text())
            del record["metrics"]["test"], record["fingerprint"]["test"]
            path.write_text(json.dumps(record))
            path.with_name("outputs.npz").unlink()
    make_run(tmp_path, "cnn", status="failed")
    content = run_report(tmp_path)
    assert content["boards"][0]["groups"] == ["model=mlp", "model=gru", "model=cnn"]
    assert content["boards"][0]["winner"] == "model=mlp" and not content["comparisons"]
    assert get_groups(content)["model=mlp"]["mean"] is None
    text = capsys.readouterr().out
    assert "Validation RMSE on toy" in text and "1 of 1 failed (Out of memory)" in text


def test_sparse_validation_curve_keeps_its_epochs(tmp_path):
    history = {"train/loss": [1.0, 0.9, 0.8, 0.7, 0.6, 0.5], "val/loss": [0.9, 1.2]}
    run = read_run(make_run(tmp_path, history=history, history_epochs={"val/loss": [3, 6]}))
    (panel,) = next(build_training_curves(build_leaderboards([run])[0])).panels
    assert [list(series.x) for series in panel.series] == [[1, 2, 3, 4, 5, 6], [3, 6]]
    assert diagnose_run(run) == ["overfitted"]
    run.record["history"]["train/loss"] = [
        1.0,
        0.9,
        0.4,
        0.7,
        0.6,
        0.5,
    ]  # the training loss also increased after epoch 3
    assert diagnose_run(run) == []
