// The map of PyTorch's cache: segments to one scale, their blocks and holes, and the request that failed.

const MAP_ROWS = 7;
// In a segment with more blocks than this, no single one is to blame for its holes.
const MOST_PINS = 24;

function describeBlock(piece, inks) {
  if (piece.kind === "run")
    return [
      `${counted(piece.blocks, "block")} of ${size(piece.live)} in all, among ${size(piece.bytes - piece.live)} of holes`,
    ];
  return [
    [size(piece.bytes), piece.shape, piece.role].filter(Boolean).join(" · "),
    piece.holder && ["Held by ", span("code", piece.holder)],
    [badge(inks.line(piece.band)), " ", span("code", `${piece.place}  ${piece.code}`)],
    `Made at ${duration(piece.born / 1e6)}.`,
  ];
}

function describeHole(hole, segment, neighbours) {
  const name = (piece) =>
    piece.kind === "run"
      ? counted(piece.blocks, "small block")
      : `${piece.holder ?? "a block"} (${size(piece.bytes)}, ${piece.place})`;
  return [
    `A hole of ${size(hole.bytes)}`,
    neighbours.length === 0 && "Its whole segment is idle.",
    neighbours.length > 0 && [
      segment.expandable ? "Next to " : "Pinned by ",
      span("code", neighbours.map(name).join(" and ")),
    ],
  ];
}

function describeSegment({ bytes, idle, stream, captured, expandable }) {
  const kind = expandable ? "an expandable segment" : "a segment";
  return span(
    "quiet",
    `In ${kind} of ${size(bytes)} with ${size(idle)} idle`,
    stream && `, of stream ${stream}`,
    captured && ", kept for CUDA graphs",
    ".",
  );
}

function drawSegment(segment, width, inks, pointer, isWorthPinning) {
  const { pieces } = segment;
  const blocks = sum(pieces.map((piece) => (piece.kind === "hole" ? 0 : (piece.blocks ?? 1))));
  const hasPins =
    isWorthPinning && !segment.expandable && segment.idle > segment.bytes / 2 && blocks <= MOST_PINS;
  const elements = pieces.map((piece) => {
    const kind = piece.kind === "hole" ? inks.idle : inks.line(piece.band);
    const share = piece.bytes / segment.bytes;
    const classes = [
      kind.ink,
      piece.kind,
      hasPins && piece.kind === "block" && "pin",
      share * width > 0.004 && piece.kind !== "hole" && "edged",
    ];
    const words = piece.kind === "hole" ? "hole" : (piece.holder ?? piece.place);
    const text = share * width > 0.015 && label(kind.number, piece.bytes, words);
    return html(
      "div",
      { class: classes.filter(Boolean).join(" "), style: { width: percent(share, 1) } },
      text,
    );
  });
  let offset = 0;
  pieces.forEach((piece, index) => {
    const beside = (list) => [list[index - 1], list[index + 1]].filter(Boolean);
    const isHole = piece.kind === "hole";
    const describe = () => [
      ...(isHole ? describeHole(piece, segment, beside(pieces)) : describeBlock(piece, inks)),
      describeSegment(segment),
    ];
    pointer.add({
      element: elements[index],
      describe,
      related: isHole ? beside(elements) : [],
      piece,
      isFirst: index === 0,
      isLate: offset * width > segment.bytes / 2,
    });
    offset += piece.bytes;
  });
  return html(
    "div",
    { class: "segment", style: { width: `calc(${percent(width, 1)} - ${width > 0.05 ? 5 : 0}px)` } },
    elements,
  );
}

function drawMap(lane, moment, inks, isToScale) {
  const [{ segments }, pointer] = [moment.map, new Pointer()];
  const request = isToScale && moment.when === "oom" && lane.refusal?.is_tensor && lane.refusal.bytes;
  const sizes = segments.map((segment) => segment.bytes);
  const row = Math.max(highest(sizes), sum(sizes) / MAP_ROWS, request <= 1.5 * sum(sizes) ? request : 0);
  const drawn = segments.map((it) =>
    drawSegment(
      it,
      isToScale ? it.bytes / row : 0.25,
      inks,
      pointer,
      it.idle > moment.cache.reserved_bytes / 200,
    ),
  );
  const toSegment = (direction) => () =>
    pointer.move(
      direction,
      pointer.parts.filter((part) => part.isFirst || part === pointer.part),
    );
  const keys = pointer.attributes("The segments. Arrow keys move among blocks and holes.", {
    ArrowUp: toSegment(-1),
    ArrowDown: toSegment(1),
  });
  const pin =
    inks.idle.isBlamed &&
    pointer.parts.find((part) => part.element.matches(".pin") && drawn[0].contains(part.element));
  if (pin)
    pin.element.append(
      span(
        pin.isLate ? "callout late" : "callout",
        `${pin.piece.holder ?? pin.piece.place} (${size(pin.piece.bytes)}) pins this segment`,
      ),
    );
  return [
    request &&
      html(
        "div",
        { class: "request-row" },
        html(
          "p",
          {},
          span("blame", `✕ The request: ${size(request)}`),
          request > row && " (wider than this map)",
        ),
        html("div", {
          class: "request",
          style: { width: `calc(${percent(Math.min(request, row), row)} - 5px)` },
        }),
      ),
    html("div", { class: segments.length > 24 ? "map dense" : "map", ...keys }, drawn),
  ];
}

function segmentsPanel(lane, moment, inks) {
  const { cache, map } = moment;
  if (!cache) return null;
  const body = show(html("div"), drawMap(lane, moment, inks, true));
  const hole = `the largest hole is ${cache.streams > 1 ? "at most " : ""}${size(cache.largest_hole_bytes)}`;
  const [count, bytes, idle] = map.left_out;
  return [
    heading(
      "PyTorch's cache",
      `${size(cache.reserved_bytes)} in ${counted(cache.segments, "segment")}; ${size(cache.idle_bytes)} is idle, and ${hole}`,
      choice(
        "Widths",
        [
          [true, "To scale"],
          [false, "Equal widths"],
        ],
        true,
        (isToScale) => show(body, drawMap(lane, moment, inks, isToScale)),
      ),
    ),
    body,
    caption(
      "Each box is a segment, the most idle first. Stripes are holes. ▼ marks a block that pins a mostly idle segment. Point at one, or use the arrow keys.",
    ),
    count > 0 &&
      thinned(
        `the most idle and the largest segments are drawn, and not the other ${number(count)} (${size(bytes)}, with ${size(idle)} idle).`,
      ),
    map.grain > 0 &&
      thinned(`neighbouring blocks and holes of up to ${size(map.grain - 1)} are drawn as one.`),
  ];
}
