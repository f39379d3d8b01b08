"""A dashboard, and the kinds of panel that all of them are made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard, prometheus, stat, table, text, timeseries
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from . import promql, style
from .style import NOT_REPORTED, Look

DATASOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
CLUSTERS = 'cluster=~"$cluster"'
JOBS = f'{CLUSTERS}, job=~"$job"'
NODES = f'{JOBS}, instance=~"$instance"'
TITLES = {
    "fleet": "Fleet",
    "usage": "Usage and waste",
    "node": "Node and GPU",
    "workload": "Workload memory",
    "agent": "Agent health",
}
# The one dashboard that has no All for its nodes, and the one whose series belong to no node.
OF_ONE_NODE = "node"
OF_NO_NODE = "usage"

Panel = TypeVar("Panel", stat.Panel, table.Panel, timeseries.Panel)


@dataclass
class Column:
    heading: str
    expression: str
    look: Look


@dataclass
class Annotation:
    name: str
    colour: str
    expression: str
    title: str
    text: str
    # Whether the value is the time of the event, in milliseconds. If not, the step's time is taken.
    is_time: bool


class Board:
    """Panels go left to right in the order in which they are added; each line must be 24 wide."""

    def __init__(self, name: str, question: str, since: str = "now-3h", refresh: str = "30s") -> None:
        self.name = name
        has_nodes = name != OF_NO_NODE
        # The matchers that the selectors of the next panels get.
        self.scope = NODES if has_nodes else CLUSTERS
        self._shared = ["datasource", "cluster", "job"] if has_nodes else ["datasource", "cluster"]
        self._last_id = 0
        self._builder = (
            dashboard.Dashboard(f"vramscope / {TITLES[name]}")
            .uid(f"vramscope-{name}")
            .description(question)
            .tags(["vramscope"])
            .readonly()
            .timezone("utc")
            .time(since, "now")
            .refresh(refresh)
            .tooltip(model.DashboardCursorSync.CROSSHAIR)
            .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        )
        for other in TITLES:
            if other != name:
                self._link_to(other)
        self.variable("cluster", "Cluster", "vramscope_build_info", "cluster")
        if has_nodes:
            self.variable("job", "Job", f"vramscope_build_info{{{CLUSTERS}}}", "job", everything=".+")
            every_node = None if name == OF_ONE_NODE else ".+"
            self.variable("instance", "Instance", f"vramscope_build_info{{{JOBS}}}", "instance", every_node)

    def _link_to(self, other: str) -> None:
        # Grafana takes All from an address even for a variable without it, and one node is no fleet.
        passes_all = other != OF_ONE_NODE and (self.name, other) != (OF_ONE_NODE, "fleet")
        query = "" if passes_all else "?" + "&".join(style.keeping(self._shared))
        link = style.link(TITLES[other], f"/d/vramscope-{other}{query}")
        self._builder.link(link.icon("dashboard").include_vars(passes_all).keep_time(True))

    def build(self) -> model.Dashboard:
        return self._builder.build()

    def variable(
        self, name: str, title: str, selector: str, label: str, everything: str | None = ".*"
    ) -> None:
        """By default, All also matches the series that lack the label. Without All, the first is chosen."""
        variable = (
            dashboard.QueryVariable(name)
            .label(title)
            .datasource(DATASOURCE)
            .query(f"label_values({selector}, {label})")
            .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
            .sort(model.VariableSort.NATURAL_ASC)
            .multi(True)
            .include_all(everything is not None)
        )
        if everything is not None:
            variable.all_value(everything).current(model.VariableOption(text=["All"], value=["$__all"]))
        self._builder.with_variable(variable)

    def text_box(self, name: str, title: str, about: str, default: str) -> None:
        box = dashboard.TextBoxVariable(name).label(title).description(about).default_value(default)
        self._builder.with_variable(box.current(model.VariableOption(text=default, value=default)))

    def annotate(self, annotation: Annotation, shown: bool = True) -> None:
        """Marks on every graph, with a switch at the top."""
        query = (
            dashboard.AnnotationQuery()
            .name(annotation.name)
            .datasource(DATASOURCE)
            .enable(shown)
            .icon_color(annotation.colour)
            .expr(promql.scoped(annotation.expression, self.scope))
            .step(promql.PUSH_INTERVAL)
            .title_format(annotation.title)
            .text_format(annotation.text)
            .use_value_for_time(annotation.is_time)
        )
        # The SDK's default would hide its switch in a menu.
        query.build().placement = None  # type: ignore[assignment]
        self._builder.annotation(query)

    def note(self, title: str, markdown: str, width: int) -> None:
        panel = text.Panel().id(self._next_id()).title(title).content(markdown)
        self._builder.with_panel(panel.span(width).height(4))

    def row(self, title: str) -> None:
        self._builder.with_row(dashboard.Row(title).id(self._next_id()))

    def stat(
        self, title: str, about: str, expression: str, look: Look, width: int, empty: str = NOT_REPORTED
    ) -> None:
        """One figure, as of now, so that an old one never passes for current."""
        panel = (
            stat.Panel()
            .with_target(self._query(0, expression).instant())
            .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
            .graph_mode(common.BigValueGraphMode.NONE)
            .color_mode(common.BigValueColorMode.VALUE)
            .thresholds(look.thresholds())
            .mappings(look.mappings())
            .no_value(empty)
        )
        if look.decimals is not None:
            panel.decimals(look.decimals)
        self._add(panel, title, about, look.unit, width, height=4)

    def graph(
        self,
        title: str,
        about: str,
        unit: str,
        lines: Mapping[str, str],
        width: int = 8,
        stacked: bool = False,
        min_step: str | None = None,
    ) -> None:
        """`lines` maps a legend to an expression."""
        legend = options.VizLegendOptions().show_legend(True).display_mode(common.LegendDisplayMode.LIST)
        tooltip = options.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI)
        panel = (
            timeseries.Panel()
            .span_nulls(False)
            .axis_soft_min(0)
            .no_value(NOT_REPORTED)
            .legend(legend.placement(common.LegendPlacement.BOTTOM))
            .tooltip(tooltip.sort(common.SortOrder.DESCENDING))
        )
        # The panel's minimum interval alone would not do: the rate window follows the query's minimum step.
        if any("$__rate_interval" in expression for expression in lines.values()):
            min_step = promql.PUSH_INTERVAL
        if min_step:
            panel.interval(min_step)
        for position, (name, expression) in enumerate(lines.items()):
            query = self._query(position, expression).range().legend_format(name)
            panel.with_target(query.interval(min_step) if min_step else query)
        if unit == "percentunit":
            panel.axis_soft_max(1)
        if stacked:
            panel.stacking(options.StackingConfig().mode(common.StackingMode.NORMAL)).fill_opacity(60)
        self._add(panel, title, about, unit, width, height=8)

    def table(
        self,
        title: str,
        about: str,
        keys: str,
        columns: Sequence[Column],
        width: int = 12,
        empty: str = NOT_REPORTED,
        height: int = 8,
    ) -> None:
        """A row for each combination of the labels in `keys`, with the first column's largest on top."""
        labels = keys.split(", ")
        values = [f"Value #{letter}" for letter in ascii_uppercase[: len(columns)]]
        if len(columns) == 1:
            values = ["Value"]
        layout = {
            "excludeByName": dict.fromkeys(["Time", "job", "hw_id"], True),
            "indexByName": {name: position for position, name in enumerate(labels + values)},
        }
        panel = (
            table.Panel()
            .no_value(empty)
            .filterable(True)
            .sort_by([options.TableSortByFieldState().display_name(columns[0].heading).desc(True)])
            .with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
            .with_transformation(model.DataTransformerConfig(id_val="organize", options=layout))
        )
        for label in labels:
            if label in style.HEADINGS:
                panel.override_by_name(label, style.label_column(label, labels, self._shared))
        for position, (name, column) in enumerate(zip(values, columns, strict=True)):
            # Rows merge only where their labels are the same.
            query = self._query(position, f"max by ({keys}) ({column.expression})")
            panel.with_target(query.instant().format(PromQueryFormat.TABLE))
            panel.override_by_name(name, column.look.column(column.heading))
        self._add(panel, title, about, "string", width, height)

    def _query(self, position: int, expression: str) -> prometheus.Dataquery:
        return (
            prometheus.Dataquery()
            .datasource(DATASOURCE)
            .ref_id(ascii_uppercase[position])
            .expr(promql.scoped(expression, self.scope))
        )

    def _add(self, panel: Panel, title: str, about: str, unit: str, width: int, height: int) -> None:
        panel.id(self._next_id()).title(title).description(about).unit(unit).datasource(DATASOURCE)
        self._builder.with_panel(panel.span(width).height(height))

    def _next_id(self) -> int:
        self._last_id += 1
        return self._last_id
