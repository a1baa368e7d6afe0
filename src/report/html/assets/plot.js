// Draws a stretch of a series: stacked areas, axes and marks.

const PLOT = { left: 58, right: 10, top: 26, bottom: 290, height: 322, overview: 30 };

function roundStep(least, steps) {
  return steps.find((step) => step >= least) ?? Math.ceil(least / steps.at(-1)) * steps.at(-1);
}
const DECIMAL = Array.from({ length: 45 }, (_, index) => [1, 2, 5][index % 3] * 10 ** Math.floor(index / 3));
const CLOCKLIKE = [
  ...DECIMAL.slice(0, 22),
  ...[15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400].map((it) => it * 1e6),
];

function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from(
    { length: Math.max(0, Math.floor(to / step) - first + 1) },
    (_, index) => (first + index) * step,
  );
}

// The outline of columns of these heights, from left to right. A null one is passed over.
function skyline(heights, left, y) {
  return heights
    .map((height, column) => {
      if (height === null || (column && height === heights[column - 1] && height === heights[column + 1]))
        return "";
      const verb = column && heights[column - 1] !== null ? "V" : `M${left + column} `;
      return `${height === heights[column - 1] ? "" : verb + y(height).toFixed(1)}H${left + column + 1}`;
    })
    .join("");
}

// Each area is filled down to the axis, and the lower ones are painted over it.
function area(heights, ink, left, y) {
  const outline = skyline(
    heights.map((height) => height ?? 0),
    left,
    y,
  );
  return svg("path", { class: `area ${ink}`, d: `${outline}V${y(0)}H${left}Z` });
}

// `layers` go from the bottom up. Each gets its `tops` and `floors`, by column.
function stack(layers, inks, columns, ceiling) {
  const top = (of) =>
    columns.map((column, index) => (column.point < 0 ? null : Math.min(ceiling, of(column, index))));
  let floors = top(() => 0);
  const raise = (layer, of) => ({ ...layer, floors, tops: (floors = top(of)) });
  return [
    ...layers.map((layer) => raise(layer, ({ point }, index) => floors[index] + layer.values[point])),
    raise(inks.idle, (column) => column.reserved),
    raise(inks.outside, (column) => column.taken),
  ];
}

// Writes on a band the longest of its names that fits, where it is thickest.
function nameBand({ ink, number, name, tops, floors }, y) {
  for (const text of [number ? `${number} · ${name}` : name, number].filter(Boolean)) {
    const width = Math.ceil(text.length * 7.6) + 10;
    let best = { room: 14 };
    for (let start = 0; start + width <= tops.length; start += 4) {
      const [top, floor] = [
        Math.min(...tops.slice(start, start + width)),
        Math.max(...floors.slice(start, start + width)),
      ];
      const room = y(floor) - y(top) - Math.abs(start + width / 2 - tops.length / 2) / 1000;
      if (room > best.room) best = { room, x: PLOT.left + start + width / 2, y: y((top + floor) / 2) + 4 };
    }
    if (best.x)
      return svg("text", { class: `on-band ${ink}`, x: best.x, y: best.y, "text-anchor": "middle" }, text);
  }
}

const rule = (classes, x1, x2, y1, y2) => svg("line", { class: classes, x1, x2, y1, y2 });

function axes({ series, axis, from, to, x, y, ceiling, right }) {
  const sizes = multiples(2 ** Math.ceil(Math.log2(Math.max(1, ceiling / 5))), 0, ceiling).map((bytes) => [
    rule("grid", PLOT.left, right, y(bytes), y(bytes)),
    svg(
      "text",
      { x: PLOT.left - 6, y: y(bytes) + 4, "text-anchor": "end" },
      bytes ? size(bytes).replace(/\.0+ /, " ") : "0",
    ),
  ]);
  const step = roundStep(((to - from) * 120) / (right - PLOT.left), axis === "time" ? CLOCKLIKE : DECIMAL);
  const timeOf = (clock) => series.time[series.at("clock", clock)] ?? 0;
  const isNew = (position, index, all) =>
    axis === "time" || !index || timeOf(position) > timeOf(all[index - 1]);
  const ticks = multiples(step, from, to)
    .filter((position) => x(position) < right - 24)
    .filter(isNew);
  const gaps = ticks.slice(1).map((clock, index) => timeOf(clock) - timeOf(ticks[index]));
  const precision = Math.max(1, Math.min(1e6, ...gaps));
  const words = (position) =>
    axis === "time" ? instant(position, step) : instant(timeOf(position), precision);
  return [
    sizes,
    ticks.map((at) =>
      svg("text", { class: "tick", x: x(at), y: PLOT.bottom + 24, "text-anchor": "middle" }, words(at)),
    ),
  ];
}

// Text beside a mark, on whichever side has more room.
function flag(classes, text, x, y, right) {
  const isLeft = x > (PLOT.left + right) / 2;
  return svg(
    "text",
    { class: classes, x: x + (isLeft ? -8 : 8), y, "text-anchor": isLeft ? "end" : "start" },
    text,
  );
}

function marks({ series, gpu, axis, from, to, x, y, ceiling, right, momentPoint }) {
  const middle = (position) => x(position + (axis === "clock" ? 0.5 : 0));
  const isInSight = (position) => position >= Math.floor(from) && position <= to;
  const refusals = gpu.timeline.refusals
    .map(([time, clock]) => ({ time, clock })[axis])
    .filter(isInSight)
    .map(middle);
  const [peak, moment] = [series[axis][series.peak], series[axis][momentPoint]];
  const peakY = y(series.inUse[series.peak]);
  return [
    gpu.total === ceiling && rule("capacity", PLOT.left, right, y(ceiling), y(ceiling)),
    isInSight(moment) && rule("moment", middle(moment), middle(moment), PLOT.top, PLOT.bottom),
    refusals.map((at) => rule("oom", at, at, PLOT.top - 18, PLOT.bottom)),
    gpu.total &&
      svg(
        "text",
        { class: "strong", x: PLOT.left, y: PLOT.top - 8 },
        `capacity ${size(gpu.total)}${gpu.total > ceiling ? " ↑" : ""}`,
      ),
    refusals.length > 0 &&
      flag(
        "alarm",
        "✕ out of memory",
        Math.max(refusals.at(-1), PLOT.left + 110),
        PLOT.top - 8,
        Math.min(right, 540),
      ),
    isInSight(peak) &&
      series.inUse[series.peak] > 0 && [
        svg("circle", { class: "peak", cx: middle(peak), cy: peakY, r: 3.5 }),
        flag(
          "strong",
          `peak ${size(series.inUse[series.peak])}`,
          middle(peak),
          peakY + (peakY < PLOT.top + 20 ? 16 : -7),
          right,
        ),
      ],
  ];
}

// `view` has the series, its layers, the axis and the stretch of it. Returns the columns that it drew.
function plot(element, view) {
  const { series, gpu, axis, from, to, layers, inks } = view;
  const right = Math.max(PLOT.left + 50, Math.floor(element.clientWidth) - PLOT.right);
  const columns = series.columns(axis, from, to, right - PLOT.left);
  const most = highest(columns.map((column) => column.taken));
  const ceiling = gpu.total && most > 0.4 * gpu.total ? gpu.total : most * 1.12 || 1;
  const x = (position) => PLOT.left + ((position - from) / (to - from)) * columns.length;
  const y = (bytes) => PLOT.bottom - (bytes / ceiling) * (PLOT.bottom - PLOT.top);
  const [frame, stacked] = [{ ...view, x, y, ceiling, right }, stack(layers, inks, columns, ceiling)];
  const where = (has, shape) =>
    columns.map((column, index) => (column[has] ? `M${PLOT.left + index} ${shape}` : "")).join("");
  const gapWidth = axis === "time" ? 1 : 6;
  const gaps = where("hasGap", `${PLOT.top}h${gapWidth}V${PLOT.bottom}h${-gapWidth}z`);
  show(
    element,
    axes(frame),
    stacked.toReversed().map((layer) => area(layer.tops, layer.ink, PLOT.left, y)),
    svg("path", { class: "reserved", d: skyline(stacked.at(-2).tops, PLOT.left, y) }),
    ["veil", "gap"].map((classes) => gaps && svg("path", { class: classes, d: gaps })),
    svg("path", { class: "step", d: where("hasStep", `${PLOT.bottom + 3}v6`) }),
    stacked.map((layer) => nameBand(layer, y)),
    marks(frame),
  );
  return columns;
}

// The whole run in small, with a frame around the stretch that is in sight.
function plotOverview(element, { series, axis, from, to, layers, inks }, count) {
  const columns = series.columns(axis, 0, series.extent[axis], count);
  const ceiling = highest(columns.map((column) => column.reserved)) || 1;
  const y = (bytes) => PLOT.overview - (bytes / ceiling) * (PLOT.overview - 2);
  const [start, end] = [from, to].map((position) => PLOT.left + (position / series.extent[axis]) * count);
  show(
    element,
    svg("text", { x: PLOT.left - 6, y: PLOT.overview - 4, "text-anchor": "end" }, "all"),
    stack(layers, inks, columns, ceiling)
      .slice(0, -1)
      .toReversed()
      .map((layer) => area(layer.tops, layer.ink, PLOT.left, y)),
    svg("rect", {
      class: "window",
      x: start,
      y: 0.5,
      width: Math.max(2, end - start),
      height: PLOT.overview - 1,
      rx: 2,
    }),
  );
}
