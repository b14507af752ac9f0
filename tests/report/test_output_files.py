"""A report replaces only unmodified files that seedbed wrote."""

import json
import os

import pytest
from synthetic_runs import make_run

from seedbed.errors import UserError
from seedbed.report.build import write_report


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["report.tex", "report.json", "figures/scores.svg"])
def test_users_file_stops_the_report_before_anything_is_written(tmp_path, name):
    path = tmp_path / "paper" / name
    path.parent.mkdir(parents=True)
    path.write_text('{"mine": 1}')
    with pytest.raises(UserError, match=f"would overwrite .*{path.name}"):
        write_report([make_run(tmp_path)], tmp_path / "paper")
    assert read_files(tmp_path / "paper") == {path: b'{"mine": 1}'}


def test_edited_files_are_kept(tmp_path):
    run, output_directory = make_run(tmp_path), tmp_path / "paper"
    write_report([run], output_directory)
    (output_directory / "report.html").write_bytes(
        (output_directory / "report.html").read_bytes().replace(b"\n", b"\r\n")
    )  # as git's autocrlf does
    for path in (output_directory / "report.md", output_directory / "figures/loss-curves.tex"):
        path.write_text(path.read_text("utf-8").replace("MLP", "Ours"), "utf-8")
    before = read_files(output_directory)
    with pytest.raises(UserError, match=r"overwrite \S*report.md, which"):
        write_report([make_run(tmp_path, history={})], output_directory)
    assert read_files(output_directory) == before

    write_report([run], output_directory, rename_on_conflict=True)
    assert "Ours" in (output_directory / "report.md").read_text("utf-8") and "MLP" in (
        output_directory / "report.2.md"
    ).read_text("utf-8")
    assert (output_directory / "figures/loss-curves.tex").exists() and not (
        output_directory / "figures/loss-curves.svg"
    ).exists()


def test_report_of_an_earlier_release_is_replaced_and_a_later_edit_backed_up(tmp_path):
    run, output_directory = make_run(tmp_path), tmp_path / "paper"
    write_report([run], output_directory)
    for path in read_files(output_directory):
        text = path.read_text("utf-8")
        if path.suffix == ".json":
            text = json.dumps({key: value for key, value in json.loads(text).items() if key != "checksum"})
        else:
            text = text.rstrip().rpartition("\n")[0]
        path.write_text(text, "utf-8")
        os.utime(path, (0, 2000 if path.name == "report.tex" else 1000))
    edited = (output_directory / "report.tex").read_bytes()
    write_report([run], output_directory, names={"mlp": "Ours"})
    assert "Ours" in (output_directory / "report.tex").read_text("utf-8")
    assert {path.name: path.read_bytes() for path in output_directory.rglob("*.bak")} == {"report.tex.bak": edited}
