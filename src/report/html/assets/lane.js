// One process on one GPU: the choice of a moment, and the panels that follow it.

function momentName({ when, seconds }, lane) {
  const end = lane.end === "last-event" ? "At the last event" : "At the end";
  return { oom: "At the failure", peak: "At the peak", end, time: `At ${duration(seconds)}` }[when];
}

function laneBar(row, lane, control) {
  const gpu = lane?.gpu && `GPU ${lane.gpu.index}`;
  const title = [row.name, !row.name.includes("GPU") && gpu].filter(Boolean).join(" · ");
  const facts =
    lane && [lane.gpu?.name, lane.host, `${lane.command} ${lane.exit}`].filter(Boolean).join(" · ");
  return html("div", { class: "heading bar-of-lane" }, html("h2", {}, title), span("aside", facts), control);
}

const ownPage = (row) =>
  `vramwhy report DIR --html FILE ${row.rank === null ? `--pid ${row.pid}` : `--rank ${row.rank}`}`;

function notesPanel(row, lane) {
  const notes = [!lane.gpu && "It loaded CUDA, and never used a GPU.", ...lane.notes].filter(Boolean);
  const moments =
    lane.gpu?.moments_left_out > 0 ? `, and ${counted(lane.gpu.moments_left_out, "moment")} left out` : "";
  const reduced =
    lane.is_reduced &&
    thinned(`this has less detail${moments}, to keep the page under 5 MB. For more: ${ownPage(row)}`);
  if (!notes.length && !reduced) return null;
  return html(
    "section",
    { id: "notes", class: "notes" },
    heading("Notes"),
    html(
      "ul",
      {},
      notes.map((note) => html("li", {}, note)),
    ),
    reduced,
  );
}

// The verdict at the top of the page is about the first lane, which need not repeat it.
function showLane(element, row, lane, isFirst) {
  if (!lane)
    return show(
      element,
      laneBar(row),
      html(
        "section",
        {},
        thinned(`there was no room for this one in 5 MB. For a page of its own: ${ownPage(row)}`),
      ),
    );
  if (!lane.gpu) return show(element, laneBar(row, lane), notesPanel(row, lane));
  const inks = inksOf(lane);
  const [timeline, search] = [new Timeline(lane, inks), { query: "" }];
  const panels = {
    card: (moment) => cardPanel(lane, moment, inks),
    segments: (moment) => segmentsPanel(lane, moment, inks),
    flame: (moment) => flamePanel(moment, inks),
    holders: (moment) => holdersPanel(moment, inks, search),
  };
  const sections = Object.fromEntries(
    Object.keys(panels).map((id) => [id, html("section", { id, hidden: "" })]),
  );
  const showMoment = (moment) => {
    for (const [id, section] of Object.entries(sections))
      section.hidden = !show(section, panels[id](moment)).firstChild;
    timeline.showMoment(moment);
  };
  const { moments } = lane.gpu;
  const control =
    moments.length > 0 &&
    choice(
      "Moment",
      moments.map((it) => [it, momentName(it, lane)]),
      moments[0],
      showMoment,
    );
  // The picture that shows the cause comes first.
  const pictures = inks.idle.isBlamed
    ? [sections.segments, timeline.element]
    : [timeline.element, sections.segments];
  const findings =
    !isFirst &&
    lane.findings.length > 0 &&
    html(
      "section",
      { class: "notes" },
      html(
        "ul",
        {},
        lane.findings.map((it) => html("li", {}, it)),
      ),
    );
  show(
    element,
    laneBar(row, lane, control),
    findings,
    sections.card,
    pictures,
    sections.flame,
    sections.holders,
    notesPanel(row, lane),
  );
  if (moments.length) showMoment(moments[0]);
  else timeline.draw();
}
