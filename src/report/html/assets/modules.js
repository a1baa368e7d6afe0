// The tensors by module, with alike layers folded, and the largest of them.

import { html, span } from "#page/dom.js";
import { counted, percent, size, withCommas } from "#page/format.js";
import { caption, heading, thinnedNote } from "#page/widgets.js";

/** @import { ModuleRow, Moment } from "#page/schema.js" */

/** @type {(name: string, classes?: string) => HTMLElement} */
const column = (name, classes) => html("th", { scope: "col", class: classes }, name);

/** @param {number} bytes */
const sizeCell = (bytes) =>
  html("td", { class: "figure", title: `${withCommas(bytes)} bytes` }, html("b", {}, size(bytes)));

/**
 * @param {ModuleRow} row
 * @param {number} largest The bytes of the table's largest row.
 */
function drawRow({ label, role, bytes, layers }, largest) {
  const each =
    layers !== null && span("quiet", `, ${counted(layers, "layer")} of ${size(Math.round(bytes / layers))}`);
  return html(
    "tr",
    {},
    sizeCell(bytes),
    html("td", { class: "share" }, html("div", { style: { width: percent(bytes, largest) } })),
    html("td", { class: "code" }, label),
    html("td", {}, role, each),
  );
}

/**
 * @param {string} label
 * @param {HTMLElement[]} columns
 * @param {HTMLElement[]} rows
 */
function table(label, columns, rows) {
  const content = html("table", {}, html("thead", {}, html("tr", {}, columns)), html("tbody", {}, rows));
  return html("div", { class: "scroller", tabindex: 0, role: "region", "aria-label": label }, content);
}

/** @param {Moment} moment */
export function modulesPanel(moment) {
  const { rows, left_out, largest } = moment.modules;
  if (!rows.length) return null;
  const columns = [column("Size", "figure size"), column("Share", "share"), column("Module"), column("Role")];
  const tensors = largest.map(([bytes, words]) =>
    html("tr", {}, sizeCell(bytes), html("td", { class: "code" }, words)),
  );
  return [
    heading("Modules"),
    table(
      "The modules",
      columns,
      rows.map((row) => drawRow(row, rows[0].bytes)),
    ),
    caption(
      "A weight, its gradient and its state go with their owner, and any other tensor with the module that made it.",
    ),
    left_out[0] > 0 &&
      thinnedNote(`the ${counted(left_out[0], "smallest row")} (${size(left_out[1])}) are left out.`),
    heading("The largest tensors"),
    table("The largest tensors", [column("Size", "figure size"), column("Tensor")], tensors),
  ];
}
