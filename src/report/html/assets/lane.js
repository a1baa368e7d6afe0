// One process on one GPU: the choice of a moment, and the panels that show it.

import { cardPanel } from "#page/card.js";
import { html, setChildren, span } from "#page/dom.js";
import { flamePanel } from "#page/flame.js";
import { counted, dotted, duration } from "#page/format.js";
import { holdersPanel } from "#page/holders.js";
import { modulesPanel } from "#page/modules.js";
import { Palette } from "#page/palette.js";
import { segmentsPanel } from "#page/segments.js";
import { Timeline } from "#page/timeline.js";
import { heading, thinnedNote, toggleGroup } from "#page/widgets.js";

/** @import { Child } from "#page/dom.js" */
/** @import { Gpu, Lane, LaneSummary, Moment } from "#page/schema.js" */

/**
 * @param {Moment} moment
 * @param {Lane} lane
 */
function momentName(moment, lane) {
  switch (moment.when) {
    case "oom":
      return "At the failure";
    case "peak":
      return "At the peak";
    case "end":
      return lane.end === "last-event" ? "At the last event" : "At the end";
    case "time":
      return `At ${duration(moment.seconds)}`;
  }
}

/**
 * @param {LaneSummary} summary
 * @param {Lane | null} lane
 * @param {Child} [control]
 */
function titleBar(summary, lane, control) {
  const gpu = lane?.gpu;
  const title =
    gpu && !summary.name.includes("GPU") ? dotted(summary.name, `GPU ${gpu.index}`) : summary.name;
  const facts = lane && dotted(gpu?.name, lane.host, `${lane.command} ${lane.exit}`);
  return html("div", { class: "heading bar-of-lane" }, html("h2", {}, title), span("aside", facts), control);
}

/** @param {LaneSummary} summary */
function commandForOwnPage({ rank, pid }) {
  const option = rank === null ? `--pid ${pid}` : `--rank ${rank}`;
  return `vramwhy report DIR --html FILE ${option}`;
}

/** @param {string[]} texts */
function bulletList(texts) {
  const items = texts.map((text) => html("li", {}, text));
  return html("ul", {}, items);
}

/**
 * @param {LaneSummary} summary
 * @param {Lane} lane
 */
function reductionNote(summary, lane) {
  const count = lane.gpu?.moments_left_out;
  const moments = count ? `, and ${counted(count, "moment")} left out` : "";
  return thinnedNote(
    `this has less detail${moments}, to keep the page under 5 MB. For more: ${commandForOwnPage(summary)}`,
  );
}

/**
 * @param {LaneSummary} summary
 * @param {Lane} lane
 */
function notesPanel(summary, lane) {
  const notes = lane.gpu ? lane.notes : ["It loaded CUDA, and never used a GPU.", ...lane.notes];
  if (!notes.length && !lane.is_reduced) return null;
  return html(
    "section",
    { id: "notes", class: "notes" },
    heading("Notes"),
    bulletList(notes),
    lane.is_reduced && reductionNote(summary, lane),
  );
}

/**
 * @param {HTMLElement} section
 * @param {Child} panel Null hides the section.
 */
function showPanel(section, panel) {
  setChildren(section, panel);
  section.hidden = !section.firstChild;
}

/**
 * @param {HTMLElement} element
 * @param {LaneSummary} summary
 * @param {Lane} lane
 * @param {Gpu} gpu
 * @param {string[]} findings
 */
function showPictures(element, summary, lane, gpu, findings) {
  const palette = new Palette(gpu, lane.blame);
  const timeline = new Timeline(gpu, palette);
  const search = { query: "" };
  const card = html("section", { id: "card", hidden: "" });
  const segments = html("section", { id: "segments", hidden: "" });
  const flame = html("section", { id: "flame", hidden: "" });
  const modules = html("section", { id: "modules", hidden: "" });
  const holders = html("section", { id: "holders", hidden: "" });

  /** @param {Moment} moment */
  function showMoment(moment) {
    const refusal = moment.when === "oom" ? lane.refusal : null;
    showPanel(card, cardPanel(gpu, moment, refusal, palette));
    showPanel(segments, segmentsPanel(moment, refusal, palette));
    showPanel(modules, modulesPanel(moment));
    showPanel(flame, flamePanel(moment, palette));
    showPanel(holders, holdersPanel(moment, palette, search));
    timeline.showMoment(moment);
  }

  const options = gpu.moments.map((moment) => ({ value: moment, label: momentName(moment, lane) }));
  const initial = gpu.moments.at(0);
  setChildren(
    element,
    titleBar(summary, lane, initial && toggleGroup("Moment", options, initial, showMoment)),
    findings.length > 0 && html("section", { class: "notes" }, bulletList(findings)),
    card,
    // The picture that shows the cause comes first.
    lane.blame.idle ? [segments, timeline.element] : [timeline.element, segments],
    modules,
    flame,
    holders,
    notesPanel(summary, lane),
  );
  if (initial) showMoment(initial);
  else timeline.draw();
}

/**
 * @param {HTMLElement} element
 * @param {LaneSummary} summary
 * @param {Lane | null} lane Null if the page had no room for it.
 * @param {boolean} isInVerdict Whether the verdict at the top of the page already gives its findings.
 */
export function showLane(element, summary, lane, isInVerdict) {
  if (!lane) {
    const note = `there was no room for this one in 5 MB. For a page of its own: ${commandForOwnPage(summary)}`;
    setChildren(element, titleBar(summary, null), html("section", {}, thinnedNote(note)));
  } else if (!lane.gpu) {
    setChildren(element, titleBar(summary, lane), notesPanel(summary, lane));
  } else {
    showPictures(element, summary, lane, lane.gpu, isInVerdict ? [] : lane.findings);
  }
}
