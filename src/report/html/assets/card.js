// The inks of a lane, and the whole card at one moment as a bar.

// A class of memory has an `ink` (a CSS class), a `name`, and perhaps a `number` and a line of `code`.
function inksOf(lane) {
  let cool = 0;
  const lines = lane.gpu.bands.map(({ place, code, number, culprit }) => ({
    ink: culprit === null ? `cool${cool++}` : `hot${culprit}`,
    number: String(number),
    name: place,
    code,
    isBlamed: culprit !== null,
  }));
  const { idle, outside } = lane.blame;
  return {
    line: (band) => lines[band] ?? { ink: "rest", name: "other lines" },
    idle: { ink: idle ? "idle blamed" : "idle", name: "reserved but idle", isBlamed: idle },
    outside: {
      ink: outside ? "outside blamed" : "outside",
      name: "contexts, other processes",
      isBlamed: outside,
    },
  };
}

const badge = (kind) => span(`badge ${kind.ink}`, kind.number);

// What does not fit is dropped whole, from the end, since a cut figure would be a wrong one.
const label = (number, bytes, words, name) =>
  span(
    "label",
    span("start"),
    number && span("number", number),
    html("b", {}, size(bytes)),
    name && span("name clipped", name),
    words && span("words", words),
  );

function overheadInk(kind, inks) {
  if (["idle-cache", "graph-pools", "pool-reserve"].includes(kind)) return inks.idle.ink;
  if (["other-processes", "unattributed"].includes(kind)) return inks.outside.ink;
  return { context: "outside", rounding: "idle" }[kind] ?? "free";
}

// A large request, drawn from where the free memory begins so that it is seen to stick out.
function requestBeside({ bytes, free }, moment, total) {
  const start = total - (moment.parts.find((part) => part.kind === "free")?.bytes ?? NaN);
  if (!(bytes > total / 40 && bytes > free && start + bytes > total)) return null;
  const end = Math.min(start + bytes, 1.6 * total);
  const style = { left: percent(start, end), width: percent(end - start, end) };
  const classes = end < start + bytes ? "request endless" : "request";
  return { end, element: html("div", { class: classes, style }, label(null, bytes, "asked for")) };
}

function cardPanel(lane, moment, inks) {
  const [pointer, total] = [new Pointer(), sum(moment.parts.map((part) => part.bytes))];
  const parts = moment.parts.map(({ band, kind, words, bytes }) => {
    const { ink, number, name, code } = kind
      ? { ink: overheadInk(kind, inks), name: words }
      : inks.line(band);
    const brief = kind ? words.split(/[;:]/)[0] : name;
    const element = html(
      "div",
      { class: ink, style: { width: percent(bytes, total) } },
      label(number, bytes, brief),
    );
    return pointer.add({ element, describe: () => [`${size(bytes)}  ${name}`, code && span("code", code)] });
  });
  const refusal = moment.when === "oom" && lane.refusal;
  const failure = refusal && [
    span("blame", `✕ Failed: ${refusal.request}`),
    refusal.site && [" at ", span("code", refusal.site.place)],
    refusal.free !== null && `, with ${size(refusal.free)} free`,
  ];
  const title = `${size(moment.in_use)} in use${lane.gpu.total ? ` of ${size(lane.gpu.total)}` : ""}`;
  const name = "The card, by line. Arrow keys move.";
  const request = refusal && requestBeside(refusal, moment, total);
  const card = html(
    "div",
    { class: "card", style: { width: percent(total, request?.end || total) }, ...pointer.attributes(name) },
    parts,
  );
  return [heading(title, failure), html("div", { class: "card-frame" }, card, request?.element)];
}
