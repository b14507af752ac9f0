"""Print tables and data notes to the terminal."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console

from seedbed.report.render.tables import Table

STYLES = {
    "header": "underline",
    "winner": "bold",
    "baseline": "cyan",
    "ensemble": "dim",
    "better": "green",
    "worse": "red",
}
MAX_ROW_COUNT = 300


def create_plain_console() -> Console:
    """Return a console that interprets no markup in names and wraps no lines, so its output can be searched."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_data_notes(console: Console, notes: Sequence[str]) -> None:
    """Print `notes`, the decisions and warnings about the data and its splits, to `console`."""
    if notes:
        console.print("\nData notes", style="bold")
    for note in notes:
        console.print(f"  {note}")


def print_table(console: Console, table: Table) -> None:
    """Print `table` to `console`. A name wider than its column gets a separate line; rich's tables would split it."""
    rows = [table.header]
    for index, row in enumerate(table.rows[:MAX_ROW_COUNT]):
        # An asterisk replaces bold, which a log file would lose.
        rows.append([f"*{cell}" if (index, column) in table.bold_cells else cell for column, cell in enumerate(row)])
    columns = range(table.name_column_count, len(table.header))
    widths = [max(len(row[column]) for row in rows) + (1 if column == columns.start else 2) for column in columns]
    indent = "  " * (table.name_column_count - 1)
    names = [indent + row[table.name_column_count - 1] for row in rows]
    name_width = max(min(max(map(cell_len, names)), console.width - sum(widths)), cell_len(names[0]))

    console.print(f"\n{table.title}", style="bold")
    heading = table.header[0]
    for row, name, style in zip(rows, names, ["header", *table.styles], strict=False):
        if indent and row[0] != heading:
            heading = row[0]
            console.print(heading)
        values = "".join(row[column].rjust(width) for column, width in zip(columns, widths, strict=True))
        padding = " " * (name_width - cell_len(name)) if cell_len(name) <= name_width else "\n" + " " * name_width
        console.print(name + padding + values, style=STYLES.get(style))
    if len(table.rows) > MAX_ROW_COUNT:
        console.print(f"... and {len(table.rows) - MAX_ROW_COUNT:,} more in the full report.")
    if table.note:
        console.print(table.note.replace("Bold marks", "* marks"), style="dim")
