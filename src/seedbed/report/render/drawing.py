"""Lay out a figure as shapes, which the templates figure.svg and figure.tex serialize. Lengths are in points."""

from dataclasses import dataclass, field
from math import ceil

from seedbed.report.formatting import format_number
from seedbed.report.render.charts import ConfusionMatrix, Figure, Panel, PanelGrid, StripPlot

WIDTH = 340  # the text width of a one-column article
LINE_HEIGHT = 12
CHARACTER_WIDTH = 4.0  # an upper estimate
MAX_LABEL_LENGTH = 44
MAX_STRIP_COUNT = 60

PALETTE = {"text": "1C2321", "grey": "616B67", "grid": "E3E7E4", "blue": "2B6CB0", "orange": "D9730D"}
PALETTE |= {"green": "1B7F4B", "red": "C0392B", "purple": "8B4FC0"}
SERIES_COLORS = {"observed": "text", "secondary": "orange", "baseline": "green"}  # by style; the default is blue
STRIP_COLORS = {"model": "blue", "ensemble": "purple", "better": "green", "worse": "red"}  # the default is grey

Points = list[tuple[float, float]]


@dataclass
class Shape:
    """One graphical primitive."""

    kind: str  # "line", "dots", "area" or "text"
    points: Points
    color: str = "text"  # a key of PALETTE
    size: float = 0.6  # the line width or the dot radius
    opacity: float = 1.0
    tooltip: str = ""
    text: str = ""
    anchor: str = "start"  # of a text: "start", "middle" or "end"
    is_vertical: bool = False  # whether a text is rotated by 90 degrees

    def __post_init__(self) -> None:
        self.points = [(round(x, 1), round(y, 1)) for x, y in self.points]


@dataclass
class Drawing:
    """Shapes on a canvas whose origin is the top left corner."""

    height: float = 0.0
    width: float = WIDTH
    shapes: list[Shape] = field(default_factory=list)

    def add_shape(
        self, kind: str, points: Points, color: str, size: float = 0.6, opacity: float = 1.0, tooltip: str = ""
    ) -> None:
        """Add a Shape of `kind` unless `points` is empty. The other parameters are fields of Shape."""
        if points:
            self.shapes.append(Shape(kind, points, color, size, opacity, tooltip))

    def add_text(
        self, x: float, y: float, text: str, anchor: str = "start", max_length: int = 80, is_vertical: bool = False
    ) -> None:
        """Add `text` at (`x`, `y`). Beyond `max_length` its middle is elided, as names tend to differ at the end."""
        shape = Shape("text", [(x, y)], text=text, anchor=anchor, is_vertical=is_vertical)
        if len(text) > max_length:
            half = max_length // 2
            shape.text, shape.tooltip = f"{text[: half - 1]}…{text[-half:]}", text
        self.shapes.append(shape)


def draw_figure(figure: Figure) -> Drawing:
    """Lay out `figure` without its title and note, which belong in a caption."""
    if isinstance(figure, StripPlot):
        return _draw_strip_plot(figure)
    if isinstance(figure, PanelGrid):
        return _draw_panel_grid(figure)
    assert isinstance(figure, ConfusionMatrix)
    return _draw_confusion_matrix(figure)


def _measure_width(labels: list[str], max_length: int = MAX_LABEL_LENGTH) -> float:
    return CHARACTER_WIDTH * min(max(map(len, labels)), max_length)


def _draw_strip_plot(figure: StripPlot) -> Drawing:
    strips, axis = figure.strips[:MAX_STRIP_COUNT], figure.axis
    heading_count = sum(a.heading != b for a, b in zip(strips, ["", *(s.heading for s in strips)], strict=False))
    bottom = LINE_HEIGHT * (len(strips) + heading_count) + 4
    drawing = Drawing(bottom + 2 * LINE_HEIGHT + 4)
    left, right = _measure_width([strip.label for strip in strips]) + 14, WIDTH - 12

    def to_x(value: float) -> float:
        return left + axis.to_fraction(value) * (right - left)

    for value, label in axis.ticks:
        drawing.add_shape("line", [(to_x(value), 2), (to_x(value), bottom)], "grid")
        drawing.add_text(to_x(value), bottom + LINE_HEIGHT / 2, label, "middle")
    suffix = f" (first {len(strips)} of {len(figure.strips):,})" if len(strips) < len(figure.strips) else ""
    drawing.add_text((left + right) / 2, bottom + 1.6 * LINE_HEIGHT, figure.x_label + suffix, "middle")
    if figure.has_zero_line:
        drawing.add_shape("line", [(to_x(0), 2), (to_x(0), bottom)], "text")

    y, heading = 2 - LINE_HEIGHT / 2, ""
    for strip in strips:
        if strip.heading != heading:
            y, heading = y + LINE_HEIGHT, strip.heading
            drawing.add_text(2, y, heading)
        y += LINE_HEIGHT
        color, mean_x = STRIP_COLORS.get(strip.style, "grey"), to_x(strip.mean)
        drawing.add_text(left - 4, y, strip.label, "end", MAX_LABEL_LENGTH)
        if strip.mean < axis.low:
            drawing.add_text(mean_x, y, f"← {format_number(strip.mean)}")
        elif strip.mean > axis.high:
            drawing.add_text(mean_x, y, f"{format_number(strip.mean)} →", "end")
        else:
            drawing.add_shape("line", [(to_x(bound), y) for bound in strip.interval or ()], color, size=1.5)
            for value in strip.values:
                drawing.add_shape("dots", [(to_x(value), y)], color, 2.4, opacity=0.7, tooltip=format_number(value))
            if len(strip.values) > 1:
                drawing.add_shape("line", [(mean_x, y - 4), (mean_x, y + 4)], "text", size=1)
    return drawing


def _draw_panel_grid(figure: PanelGrid) -> Drawing:
    drawing, x, y = Drawing(), 2.0, LINE_HEIGHT / 2
    legend = {series.label: series.style for panel in figure.panels for series in panel.series}
    for label, style in legend.items():
        item_width = 26 + _measure_width([label])
        if x + item_width > WIDTH:
            x, y = 2, y + LINE_HEIGHT
        size, opacity = (6, 0.2) if style == "band" else (1.5, 1.0)
        drawing.add_shape("line", [(x, y), (x + 12, y)], SERIES_COLORS.get(style, "blue"), size, opacity)
        drawing.add_text(x + 15, y, label, max_length=MAX_LABEL_LENGTH)
        x += item_width

    column_count = min(len(figure.panels), 2)
    margin = _measure_width([label for panel in figure.panels for _, label in panel.y_axis.ticks]) + 6
    column_width, height = (WIDTH - LINE_HEIGHT) / column_count, 160 / column_count
    row_height = height + 2.4 * LINE_HEIGHT
    for index, panel in enumerate(figure.panels):
        row, column = divmod(index, column_count)
        left, top = LINE_HEIGHT + column * column_width + margin, y + 1.8 * LINE_HEIGHT + row * row_height
        _draw_panel(drawing, panel, left, top, column_width - margin - 8, height)
    drawing.height = round(y + 1.4 * LINE_HEIGHT + ceil(len(figure.panels) / column_count) * row_height)
    drawing.add_text((WIDTH + margin) / 2, drawing.height - LINE_HEIGHT / 2, figure.x_label, "middle")
    drawing.add_text(LINE_HEIGHT / 2, (y + drawing.height) / 2, figure.y_label, "middle", 24, is_vertical=True)
    return drawing


def _draw_panel(drawing: Drawing, panel: Panel, left: float, top: float, width: float, height: float) -> None:
    def to_x(value: float) -> float:
        return left + panel.x_axis.to_fraction(value) * width

    def to_y(value: float) -> float:
        return top + (1 - panel.y_axis.to_fraction(value)) * height

    drawing.add_text(left, top - LINE_HEIGHT / 2, panel.title, max_length=int(width / CHARACTER_WIDTH))
    for value, label in panel.x_axis.ticks:
        drawing.add_shape("line", [(to_x(value), top), (to_x(value), top + height)], "grid")
        drawing.add_text(to_x(value), top + height + LINE_HEIGHT / 2, label, "middle")
    for value, label in panel.y_axis.ticks:
        drawing.add_shape("line", [(left, to_y(value)), (left + width, to_y(value))], "grid")
        drawing.add_text(left - 3, to_y(value), label, "end")
    for series in panel.series:
        points = [(to_x(x), to_y(y)) for x, y in series.sample_points()]
        color = SERIES_COLORS.get(series.style, "blue")
        if series.style == "band":
            drawing.add_shape("area", points, color, opacity=0.2)
        elif series.style == "dots" or len(points) == 1:
            drawing.add_shape("dots", points, color, size=1.4, opacity=0.55)
        else:
            drawing.add_shape("line", points, color, size=0.7, opacity=0.85)


def _draw_confusion_matrix(figure: ConfusionMatrix) -> Drawing:
    max_length = 20
    margin = _measure_width(figure.labels, max_length) + 8 + LINE_HEIGHT
    side = max(16, _measure_width([str(total) for total in figure.totals]) + 4)
    end = margin + side * len(figure.labels)
    drawing = Drawing(end + 12, end + 12)  # the axis labels of a 2 x 2 matrix overhang its cells
    drawing.add_text((margin + end) / 2, LINE_HEIGHT / 2, "predicted", "middle")
    drawing.add_text(LINE_HEIGHT / 2, (margin + end) / 2, "observed", "middle", is_vertical=True)
    for row, (label, counts, total) in enumerate(zip(figure.labels, figure.counts, figure.totals, strict=True)):
        top = margin + row * side
        drawing.add_text(margin - 3, top + side / 2, label, "end", max_length)
        drawing.add_text(top + side / 2, margin - 3, label, "start", max_length, is_vertical=True)
        for column, count in enumerate(counts):
            left = margin + column * side
            corners = [(left, top), (left + side, top), (left + side, top + side), (left, top + side)]
            drawing.add_shape("area", corners, "blue", opacity=round(0.04 + 0.56 * count / (total or 1), 2))
            if count:
                drawing.add_text(left + side / 2, top + side / 2, str(count), "middle")
    return drawing
