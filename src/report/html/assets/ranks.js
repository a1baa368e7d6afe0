// A job as a heat map of lanes by time, in which each row leads to its lane.

// From nothing to the job's highest peak. It only ever gets lighter, so it reads in grey too.
const RAMP = [
  [24, 28, 66],
  [70, 48, 140],
  [160, 58, 132],
  [233, 96, 62],
  [255, 214, 110],
];
const COLUMNS = 120;
// A job with more lanes gets one picture of all, and rows for the few that matter most.
const MOST_ROWS = 16;
const NOTABLE = 4;
const TALLEST = 256;

function heatColour(heat) {
  if (heat < 0) return [128, 128, 128, 110];
  const position = (heat / 100) * (RAMP.length - 1);
  const low = Math.min(Math.floor(position), RAMP.length - 2);
  return [
    ...RAMP[low].map((value, channel) => value + (RAMP[low + 1][channel] - value) * (position - low)),
    255,
  ];
}

// Each of `groups` is a row of pixels, which shows the hottest of its lanes.
function heatStrip(groups, index) {
  const canvas = html("canvas", { width: COLUMNS, height: groups.length });
  const image = new ImageData(COLUMNS, groups.length);
  const crosses = [];
  groups.forEach((lanes, row) => {
    for (let column = 0; column < COLUMNS; column++) {
      const heat = Math.max(...lanes.map((lane) => lane.heat[column] ?? -Infinity));
      if (heat > -Infinity) image.data.set(heatColour(heat), 4 * (row * COLUMNS + column));
    }
    const failed = lanes.find((lane) => lane.oom_time !== null);
    if (failed)
      crosses.push({
        left: percent(failed.oom_time, index.duration),
        top: percent(row + 0.5, groups.length),
      });
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return [
    canvas,
    crosses.map((style) =>
      html("span", { class: "cross", style, role: "img", "aria-label": "out of memory" }, "✕"),
    ),
  ];
}

function rankRow(lane, index, current) {
  return html(
    "a",
    { href: `#${lane.id}`, "aria-current": lane === current ? "true" : null },
    span("clipped", lane.name),
    html("div", { class: "strip" }, heatStrip([[lane]], index)),
    span("figure", size(lane.peak)),
    html(
      "span",
      { class: lane.has_failed || lane.intrusion ? "blame" : "quiet" },
      lane.intrusion ? `⚠ ${lane.intrusion}` : lane.outcome,
    ),
  );
}

function allRanks(lanes, index) {
  const perRow = Math.ceil(lanes.length / TALLEST);
  const groups = Array.from({ length: Math.ceil(lanes.length / perRow) }, (_, row) =>
    lanes.slice(row * perRow, (row + 1) * perRow),
  );
  const line = html("div", { class: "line", hidden: "" });
  let place = -1;
  const point = (to, x) => {
    place = clamp(to, 0, lanes.length - 1);
    fill(line, { style: { top: percent(place + 0.5, lanes.length) } }, []).hidden = false;
    const box = line.getBoundingClientRect();
    showTip(
      [lanes[place].name, `Peak ${size(lanes[place].peak)}; ${lanes[place].outcome}`],
      x ?? box.left + box.width / 2,
      box,
    );
  };
  const leave = () => {
    line.hidden = true;
    hideTip();
  };
  // The pointer picks the lane that the row shows, and the keys reach every one.
  const onpointermove = (event) => {
    const box = strip.getBoundingClientRect();
    const group =
      groups[
        clamp(Math.floor(((event.clientY - box.top) / box.height) * groups.length), 0, groups.length - 1)
      ];
    point(lanes.indexOf(group.reduce((one, other) => (other.peak > one.peak ? other : one))), event.clientX);
  };
  const open = () => (location.hash = lanes[Math.max(0, place)].id);
  const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -32, PageDown: 32, Home: -Infinity, End: Infinity };
  const keys = Object.fromEntries(Object.entries(moves).map(([key, by]) => [key, () => point(place + by)]));
  const onclick = (event) => {
    onpointermove(event);
    open();
  };
  const events = {
    onpointermove,
    onclick,
    onpointerleave: leave,
    onblur: leave,
    ...keyboard("All ranks. Arrow keys move, and Enter opens one.", { ...keys, Enter: open }),
  };
  const strip = html("div", { class: "strip all-ranks", ...events }, heatStrip(groups, index), line);
  return {
    picture: html(
      "div",
      { class: "scale" },
      html("div", { class: "ends down" }, span("", lanes[0].name), span("", lanes.at(-1).name)),
      strip,
    ),
    note:
      perRow > 1 &&
      thinned(
        `each line of the large map shows the highest of ${perRow} neighbours. The arrow keys and the box reach every one.`,
      ),
  };
}

function rankFinder(index) {
  const oninput = ({ target }) => target.setCustomValidity("");
  const onkeydown = ({ key, target }) => {
    if (key !== "Enter") return;
    const find = (field) => index.lanes.find((lane) => String(lane[field]) === target.value.trim());
    const lane = find("rank") ?? find("pid");
    if (lane) return (location.hash = lane.id);
    target.setCustomValidity("This page has no such rank or pid.");
    target.reportValidity();
  };
  return html("input", {
    id: "go",
    inputmode: "numeric",
    placeholder: "Go to a rank or pid",
    "aria-label": "Go to a rank or pid",
    oninput,
    onkeydown,
  });
}

// Returns a function that marks the lane that is open.
function showRanks(element, index) {
  if (index.lanes.length < 2) return () => {};
  const inOrder = (one, other) =>
    one.order.map((value, place) => value - other.order[place]).find(Boolean) ?? 0;
  const [lanes, rows] = [index.lanes.toSorted(inOrder), html("div")];
  const all = lanes.length > MOST_ROWS && allRanks(lanes, index);
  const ramp = html("span", {
    class: "ramp",
    style: { background: `linear-gradient(90deg, ${RAMP.map((colour) => `rgb(${colour})`)})` },
  });
  const times = html(
    "div",
    { class: "ends" },
    span("", "0"),
    span("", "time since each began to use CUDA"),
    span("", duration(index.duration / 1e6)),
  );
  const scale = html(
    "div",
    { class: "scale" },
    span(""),
    times,
    span("figure", "peak"),
    span("", "in use: 0", ramp, size(index.hottest)),
  );
  const title = lanes.some((lane) => lane.rank !== null) ? "Ranks" : "Processes and GPUs";
  const unlisted =
    index.unlisted > 0 &&
    thinned(`${counted(index.unlisted, "more row")} did not fit. Choose one with --rank or --pid.`);
  show(
    element,
    html(
      "section",
      { class: "ranks" },
      heading(title, index.odd_rank, all && rankFinder(index)),
      rows,
      all.picture,
      scale,
      all.note,
      unlisted,
    ),
  );
  return (current) => {
    const hadFocus = rows.contains(document.activeElement);
    const listed = all ? new Set([...index.lanes.slice(0, NOTABLE), current]) : lanes;
    show(
      rows,
      [...listed].map((lane) => rankRow(lane, index, current)),
    );
    if (hadFocus) rows.querySelector("[aria-current]").focus();
  };
}
