"""Render the report's templates. Each format escapes every value, so user-supplied names cannot inject markup."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import PurePath

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from seedbed.report.comparison.leaderboards import Leaderboard
from seedbed.report.render import findings, paper, tables
from seedbed.report.render.charts import Figure
from seedbed.report.render.drawing import PALETTE, draw_figure
from seedbed.report.render.figures import build_figures
from seedbed.report.render.output_files import FIGURES_DIRECTORY
from seedbed.report.render.prediction_figures import Misclassification, load_misclassifications

LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # these would be options of a preceding \\
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "²": r"\textsuperscript{2}"}
    | {"±": r"$\pm$", "≈": r"$\approx$", "▲": r"$\bigtriangleup$", "▼": r"$\bigtriangledown$", "†": r"$^\dagger$"}
    | {"↑": r"$\uparrow$", "↓": r"$\downarrow$", "←": r"$\leftarrow$", "→": r"$\rightarrow$", "…": r"\dots{}"}
    | {"\r": " ", '"': "''"}
)


@dataclass(frozen=True)
class RenderedFigure:
    """A figure's SVG and TikZ source. report.html embeds the same SVG that is saved as a file."""

    name: str
    title: str
    note: str
    width: float  # in points
    svg: str
    tikz: str


@dataclass(frozen=True)
class Section:
    """The content that the templates show for one leaderboard."""

    title: str
    findings: list[str]
    warnings: list[str]
    data_notes: list[str]
    main_tables: list[tables.Table]
    detail_tables: list[tables.Table]
    figures: list[RenderedFigure]
    misclassifications: list[Misclassification]


def render_documents(leaderboards: Sequence[Leaderboard], notices: Sequence[str]) -> dict[str, str]:
    """Return the HTML, Markdown, LaTeX and figure files for `leaderboards` and `notices`, as text by file name."""
    paper_table, is_single = paper.build_paper_table(leaderboards), len(leaderboards) == 1
    files, sections, all_tables = {}, [], [paper_table] if paper_table else []
    for number, leaderboard in enumerate(leaderboards, start=1):
        slug = re.sub(r"[^a-z0-9]+", "-", leaderboard.title.lower()).strip("-")[:40]
        section = _build_section(leaderboard, figure_prefix="" if is_single else f"{number}-{slug}-")
        sections.append(section)
        for table in section.main_tables:
            is_unambiguous = is_single or section.title in table.title
            all_tables.append(table if is_unambiguous else replace(table, title=f"{table.title} of {section.title}"))
        for figure in section.figures:
            files[f"{FIGURES_DIRECTORY}/{figure.name}.svg"] = figure.svg
            files[f"{FIGURES_DIRECTORY}/{figure.name}.tex"] = figure.tikz

    context = {"notices": list(notices), "summary": paper.format_summary(leaderboards), "paper_table": paper_table}
    for name in ("report.html", "report.md", "report.tex"):
        files[name] = render_template(name, sections=sections, all_tables=all_tables, **context)
    return files


def _build_section(leaderboard: Leaderboard, figure_prefix: str) -> Section:
    return Section(
        title=leaderboard.title,
        findings=findings.format_findings(leaderboard),
        warnings=findings.format_run_warnings(leaderboard),
        data_notes=leaderboard.data_notes,
        main_tables=tables.build_main_tables(leaderboard),
        detail_tables=[tables.build_detail_table(leaderboard)] if leaderboard.scored else [],
        figures=[_render_figure(figure, figure_prefix) for figure in build_figures(leaderboard)],
        misclassifications=load_misclassifications(leaderboard),
    )


def _render_figure(figure: Figure, prefix: str) -> RenderedFigure:
    drawing = draw_figure(figure)
    svg, tikz = (render_template(name, figure=figure, drawing=drawing) for name in ("figure.svg", "figure.tex"))
    return RenderedFigure(prefix + figure.name, figure.title, figure.note, drawing.width, svg, tikz)


def render_template(name: str, **context: object) -> str:
    """Render the template `name` with the variables in `context`."""
    return get_environment(PurePath(name).suffix).get_template(name).render(context, palette=PALETTE)


@cache
def get_environment(suffix: str) -> Environment:
    """Return the Jinja environment that escapes values for files with `suffix`."""
    return Environment(
        loader=PackageLoader("seedbed.report.render"),
        autoescape=suffix in (".html", ".svg"),
        finalize={".md": escape_markdown, ".tex": escape_latex}.get(suffix),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def escape_latex(value: object) -> str:
    """Return `value` as LaTeX text."""
    return str(value).translate(LATEX_ESCAPES)


def escape_markdown(value: object) -> str:
    """Return `value` as one line of Markdown text."""
    if isinstance(value, Markup):  # a macro's output, which is already escaped
        return value
    text = " ".join(str(value).split()).replace("&", "&amp;").replace("<", "&lt;")
    # An underscore between two alphanumeric characters is never emphasis, so config keys stay readable.
    return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
