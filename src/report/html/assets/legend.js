// The key to the timeline, which also reads out the figures of one point.

// A longer name loses its folders, since its end says the most.
const LONGEST_NAME = 26;

function legend({ series, layers, inks, gpu }, { point, hasGap }) {
  const row = (kind, bytes) =>
    html(
      "li",
      { title: [kind.name, kind.code].filter(Boolean).join("\n") },
      badge(kind),
      span(
        kind.isBlamed ? "clipped blame" : "clipped",
        kind.name.length > LONGEST_NAME ? kind.name.split("/").at(-1) : kind.name,
      ),
      span("figure", point < 0 ? "?" : size(bytes)),
    );
  const [inUse, reserved] = [series.inUse[point], Math.max(series.reserved[point], series.inUse[point])];
  const when =
    point < 0
      ? "Not recorded"
      : `${hasGap ? "Last known at" : "In use at"} ${instant(series.time[point], Math.min(1000, series.extent.time / 100))}`;
  const outside = clamp((gpu.total ?? Infinity) - reserved, 0, series.outside[point]);
  return [
    html("li", { class: "total" }, span("clipped", when), span("figure", point < 0 ? "?" : size(inUse))),
    series.outside.some(Boolean) && row(inks.outside, outside),
    row(inks.idle, reserved - inUse),
    layers.toReversed().map((layer) => row(layer, layer.values[point])),
  ];
}
