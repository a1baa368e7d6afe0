// Memory over time: its controls, its zoom and its cursor.

const ROLE_INKS = ["cool0", "cool4", "cool2", "rose0", "cool1", "cool5", "cool3", "rose1", "rest", "cool6"];
// Each role that a census found lies next to the blocks that were only made in its place.
const ROLE_ORDER = [9, 0, 4, 2, 6, 1, 5, 8, 7, 3];

class Timeline {
  constructor(lane, inks) {
    const [gpu, series] = [lane.gpu, new Series(lane.gpu.timeline)];
    const isUsed = (layer) => layer.values.some(Boolean);
    const roles = ROLE_ORDER.map((role) => ({
      name: gpu.timeline.roles[role][0],
      ink: ROLE_INKS[role],
      values: series.roles[role],
    }));
    const lines = series.lines.map((values, band) => ({ ...inks.line(band), values }));
    const stackings = {
      line: [lines.at(-1), ...lines.slice(0, -1)].filter(isUsed),
      role: roles
        .filter(isUsed)
        .map((layer, index, all) => ({ ...layer, number: String.fromCharCode(64 + all.length - index) })),
    };
    Object.assign(this, {
      gpu,
      inks,
      series,
      layers: stackings.line,
      cursor: null,
      momentPoint: series.length - 1,
    });
    this.axis = series.isBursty() && !series.hasGaps ? "clock" : "time";
    [this.from, this.to] = this.openingStretch();

    this.chart = svg("svg", { height: PLOT.height, ...this.keys(), ...this.gestures() });
    this.overview = svg("svg", {
      height: PLOT.overview,
      "aria-hidden": true,
      onpointerdown: (it) => this.jump(it),
      onpointermove: (it) => it.buttons && this.jump(it),
    });
    [this.legend, this.stretch] = [html("ul", { class: "legend", "aria-live": "polite" }), span("stretch")];
    const restack = (by) => Object.assign(this, { layers: stackings[by] }).draw();
    this.element = html(
      "section",
      { id: "timeline" },
      heading(
        "Memory over time",
        this.stretch,
        choice(
          "Stack by",
          [
            ["line", "By line"],
            ["role", "By role"],
          ],
          "line",
          restack,
        ),
        choice(
          "Axis",
          [
            ["time", "Time"],
            ["clock", "Events"],
          ],
          this.axis,
          (axis) => this.changeAxis(axis),
        ),
        button("−", () => this.zoom(2), "Zoom out"),
        button("+", () => this.zoom(0.5), "Zoom in"),
        button("All", () => this.look(0, Infinity), "Show the whole run"),
      ),
      html("div", { class: "timeline" }, html("div", {}, this.chart, this.overview), this.legend),
      this.captions(),
    );
    new ResizeObserver(() => this.chart.isConnected && this.draw()).observe(this.chart);
  }

  captions() {
    const { series, gpu } = this;
    const steps = gpu.timeline.steps_are_turns
      ? "the latest turns of the program's loop"
      : "calls to backward()";
    return [
      caption(
        "Drag to zoom. Keys: + − zoom, ← → read, Shift ← → pan, 0 all.",
        series.steps.at(-1) > 0 &&
          ` Ticks under the axis are steps: ${steps}. A narrow step is drawn at its highest.`,
        series.hasGaps &&
          " Under the dots, events are missing from the recording, and the last known level is drawn.",
      ),
      series.length < gpu.timeline.events &&
        thinned(
          `${number(series.length)} of ${counted(gpu.timeline.events, "event")} are drawn: the highest, lowest and last of each stretch, so the peaks are exact.`,
        ),
    ];
  }

  // The whole run; or its last part, if the blamed lines grew so late that they would be a sliver.
  openingStretch() {
    const { series, axis } = this;
    const blamed = this.layers.filter((layer) => layer.isBlamed);
    const held = series.clock.map((_, point) => sum(blamed.map((layer) => layer.values[point])));
    const [most, extent] = [highest(held), series.extent[axis]];
    const top = held.indexOf(most);
    const start = held.subarray(0, top).findLastIndex((bytes) => bytes < 0.15 * most);
    const [summit, rise] = [series[axis][top], series[axis][top] - series[axis][start]];
    const isSliver = top - start > 8 && rise > 0 && rise < 0.2 * extent;
    if (!isSliver || most < 0.3 * series.inUse[series.peak]) return [0, extent];
    const refusal = this.gpu.timeline.refusals.at(-1)?.[axis === "time" ? 0 : 1] ?? 0;
    const [from, to] = [summit - 2.6 * rise, Math.max(summit, refusal + 1) + 0.1 * rise];
    return [Math.max(0, from), Math.min(extent, to)];
  }

  keys() {
    const across = (direction) => (event) =>
      event.shiftKey ? this.pan(direction / 5) : this.step(direction);
    const [zoomIn, all] = [() => this.zoom(0.5), () => this.look(0, Infinity)];
    const keys = {
      "+": zoomIn,
      "=": zoomIn,
      "-": () => this.zoom(2),
      0: all,
      Escape: all,
      Home: () => this.pan(-Infinity),
      End: () => this.pan(Infinity),
    };
    return keyboard("Memory over time. Plus and minus zoom, and arrow keys read it.", {
      ...keys,
      ArrowLeft: across(-1),
      ArrowRight: across(1),
    });
  }

  gestures() {
    let anchor = null;
    const leave = () => anchor === null && this.read(null);
    return {
      onpointerdown: (event) => {
        if (event.button) return;
        anchor = this.columnOf(event);
        this.chart.setPointerCapture(event.pointerId);
      },
      onpointermove: (event) => this.read(this.columnOf(event), anchor),
      onpointerup: (event) => {
        const ends = [anchor ?? this.columnOf(event), this.columnOf(event)].sort((one, other) => one - other);
        anchor = null;
        if (ends[1] - ends[0] > 4) this.look(this.positionOf(ends[0]), this.positionOf(ends[1] + 1));
      },
      onpointercancel: () => (anchor = null),
      onpointerleave: leave,
      onblur: leave,
      ondblclick: () => this.look(0, Infinity),
      onwheel: (event) => {
        if (!event.ctrlKey && !event.metaKey) return;
        event.preventDefault();
        this.zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100));
      },
    };
  }

  columnOf = (event) =>
    clamp(
      Math.floor(event.clientX - this.chart.getBoundingClientRect().left - PLOT.left),
      0,
      this.columns.length - 1,
    );
  positionOf = (column) => this.from + ((this.to - this.from) * column) / this.columns.length;

  look(from, to) {
    const extent = this.series.extent[this.axis];
    const width = Math.min(extent, Math.max(8, to - from));
    this.from = clamp(from, 0, extent - width);
    this.to = this.from + width;
    this.draw();
  }

  // Around the cursor, or else the moment that the page is showing.
  zoom(factor) {
    const moment = this.series[this.axis][this.momentPoint];
    const usual = moment >= this.from && moment <= this.to ? moment + 0.5 : (this.from + this.to) / 2;
    const centre = this.cursor === null ? usual : this.positionOf(this.cursor + 0.5);
    this.look(centre - (centre - this.from) * factor, centre + (this.to - centre) * factor);
  }

  pan(widths) {
    const width = this.to - this.from;
    const from = clamp(this.from + widths * width, 0, this.series.extent[this.axis]);
    this.look(from, from + width);
  }

  jump(event) {
    const centre = (this.columnOf(event) / this.columns.length) * this.series.extent[this.axis];
    this.pan((centre - this.from) / (this.to - this.from) - 0.5);
  }

  changeAxis(axis) {
    const [first, last] = [this.from, this.to].map((position) => this.series.at(this.axis, position));
    const from = this.from > 0 ? (this.series[axis][first] ?? 0) : 0;
    this.axis = axis;
    this.look(from, this.series[axis][last + 1] ?? this.series.extent[axis]);
  }

  // To the next column that shows another point.
  step(direction) {
    const { columns } = this;
    if (this.cursor === null) return this.read(direction > 0 ? 0 : columns.length - 1);
    let column = this.cursor;
    while (columns[column + direction] && columns[column].point === columns[this.cursor].point)
      column += direction;
    this.read(column);
  }

  showMoment(moment) {
    this.momentPoint = Math.max(0, this.series.at("clock", moment.clock));
    if (this.chart.isConnected) this.draw();
  }

  draw() {
    this.columns = plot(this.chart, this);
    plotOverview(this.overview, this, this.columns.length);
    this.guide = this.chart.appendChild(svg("g"));
    const share = (100 * (this.to - this.from)) / this.series.extent[this.axis];
    show(
      this.stretch,
      share < 99.95 ? `${Number(share.toPrecision(2))}% of the run` : "the whole run",
      this.axis === "clock" && "'s events, evenly spaced",
    );
    this.read(this.cursor === null ? null : Math.min(this.cursor, this.columns.length - 1));
  }

  // Shows the figures of a column, or with null those of the moment. A drag began at `anchor`.
  read(column, anchor = null) {
    this.cursor = column;
    const x = PLOT.left + column + 0.5;
    show(
      this.guide,
      column !== null && rule("cursor", x, x, PLOT.top, PLOT.bottom),
      anchor !== null &&
        svg("rect", {
          class: "window",
          x: PLOT.left + Math.min(anchor, column),
          y: PLOT.top,
          width: Math.abs(anchor - column),
          height: PLOT.bottom - PLOT.top,
        }),
    );
    show(this.legend, legend(this, column === null ? { point: this.momentPoint } : this.columns[column]));
  }
}
