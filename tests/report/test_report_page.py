import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from synthetic_runs import make_sweep

from seedbed.report.build import write_report
from seedbed.report.render.documents import escape_latex, escape_markdown
from seedbed.report.render.drawing import PALETTE

SPECIAL_NAME = "<b>50%</b> & [red]_a_|$x$"
FIGURE_TITLES = {
    "images": "Confusion matrix",
    "text": "Most confident misclassifications",
    "forecast": "Forecasts one step ahead",
    "remaining_life": "Remaining useful life (RUL) over time",
    "arrays": "Predicted versus observed",
}


def write_test_report(directory, kind):
    options = {"kind": kind, "labels": [SPECIAL_NAME, "shirt", "bag"], "baselines": {"ridge": 1.2, "mean": 30}}
    make_sweep(directory, {SPECIAL_NAME: 1.0, "a_long_name_" * 6: 1.5}, **options)
    write_report([directory], directory)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.mark.parametrize("kind", FIGURE_TITLES)
def test_the_page_is_self_contained_and_fits_laptop_and_phone(tmp_path, browser, kind):
    write_test_report(tmp_path, kind)
    url, requests, console_messages = (tmp_path / "report.html").as_uri(), [], []
    with browser.new_page() as page:
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto(url)

        assert (requests, console_messages) == ([url], [])
        assert page.inner_text("h1").startswith(f"{SPECIAL_NAME} ranks first on validation")
        assert page.locator("b", has_text="50%").filter(has_not_text=SPECIAL_NAME).count() == 0
        assert page.locator("h2", has_text=FIGURE_TITLES[kind]).count() == 1
        assert page.locator(f'#scores [fill="#{PALETTE["blue"]}"] circle').count() == 6
        assert page.evaluate("[...document.images].map(i => i.naturalWidth)") == [8] * 12 * (kind == "images")
        if kind in ("images", "text"):
            assert (
                sum(
                    map(
                        int,
                        page.locator("#confusion polygon + text")
                        .filter(has_text=re.compile(r"^\d+$"))
                        .all_text_contents(),
                    )
                )
                == 240
            )
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width


def test_names_are_escaped_in_the_terminal_markdown_and_latex(tmp_path, capsys):
    write_test_report(tmp_path, "arrays")
    assert f"{SPECIAL_NAME} ranks first" in capsys.readouterr().out
    assert r"| **model=&lt;b>50%&lt;/b> &amp; \[red\]\_a\_\|\$x\$** | 3 |" in (tmp_path / "report.md").read_text(
        "utf-8"
    )
    latex = r"\textbf{model=\textless{}b\textgreater{}50\%\textless{}/b\textgreater{}"
    latex += r" \& {[}red{]}\_a\_\textbar{}\$x\$}"
    assert latex in (tmp_path / "report.tex").read_text("utf-8")


def test_figures_are_saved_and_embedded_and_obsolete_ones_deleted(tmp_path):
    write_test_report(tmp_path, "images")
    assert {path.stem for path in tmp_path.glob("figures/*")} == {"scores", "differences", "confusion", "loss-curves"}
    assert SPECIAL_NAME in "".join(ElementTree.parse(tmp_path / "figures/scores.svg").getroot().itertext())
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(path.read_text("utf-8").partition("</svg>")[0] in page for path in tmp_path.glob("figures/*.svg"))
    make_sweep(tmp_path / "other", {"mlp": 1.0}, importance={"price": 0.5, "day": 2.0})
    write_report([tmp_path / "other"], tmp_path)
    assert {path.stem for path in tmp_path.glob("figures/*")} == {"scores", "importance", "predictions", "loss-curves"}
    svg = (tmp_path / "figures/importance.svg").read_text()
    assert svg.count("<circle") == 6 and svg.index(">day<") < svg.index(">price<")


def test_a_stored_forecast_is_drawn_with_its_band(tmp_path):
    write_report([Path(__file__).parents[1] / "stored/format-1/runs/timeseries-mlp"], tmp_path)
    svg = (tmp_path / "figures/forecasts.svg").read_text("utf-8")
    assert "90% prediction interval of MLP" in svg and "store: A" in svg and "<polygon" in svg


def test_escaping_keeps_ordinary_names_readable():
    assert escape_markdown("optimizer.weight_decay=1e-4") == "optimizer.weight_decay=1e-4"
    assert escape_latex("C:\\x~{y}") == r"C:\textbackslash{}x\textasciitilde{}\{y\}"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
def test_the_latex_tables_compile_within_the_margins(tmp_path):
    write_test_report(tmp_path, "forecast")
    figures = "".join(rf"\par\noindent\input{{figures/{path.name}}}" for path in tmp_path.glob("figures/*.tex"))
    paper = r"\documentclass{article}\usepackage{booktabs,graphicx,tikz}\begin{document}\input{report.tex}"
    paper += figures + r"\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    log = subprocess.check_output(["pdflatex", "-interaction=nonstopmode", "paper.tex"], cwd=tmp_path, text=True)
    assert "Output written" in log and "Overfull" not in log
