// The table of what is live, and its search.

const ROWS_AT_ONCE = 200;

function holderRow(row, most, inks, hasHolders) {
  const kind = row.band === null ? { ink: "mixed" } : inks.line(row.band);
  return html(
    "tr",
    {},
    html("td", { class: "figure", title: `${number(row.bytes)} bytes` }, html("b", {}, size(row.bytes))),
    html(
      "td",
      { class: "share" },
      html("div", { class: kind.ink, style: { width: percent(row.bytes, most) } }),
    ),
    html("td", { class: "figure" }, number(row.blocks)),
    hasHolders && html("td", { class: "code" }, row.holder),
    html("td", {}, row.what, row.band === null && span("quiet", " (not part of the card's sum)")),
    html(
      "td",
      { class: "code", title: row.code },
      html("div", { class: "site" }, badge(kind), span("", row.place), span("quiet clipped", row.code)),
    ),
  );
}

// `state` keeps the query from one moment to the next.
function holdersPanel(moment, inks, state) {
  const {
    rows,
    left_out: [count, bytes],
  } = moment.holders;
  if (!rows.length) return null;
  const hasHolders = rows.some((row) => row.holder);
  const [body, tally] = [html("tbody"), html("span", { role: "status" })];
  const more = button("Show all rows", () => list(Infinity));

  function list(most) {
    const words = state.query.toLowerCase().split(/\s+/);
    const found = rows.filter((row) =>
      words.every((word) =>
        `${row.holder} ${row.what} ${row.place} ${row.code}`.toLowerCase().includes(word),
      ),
    );
    show(
      body,
      found.slice(0, most).map((row) => holderRow(row, rows[0].bytes, inks, hasHolders)),
    );
    show(
      tally,
      `${counted(found.length, "row")}, ${size(sum(found.map((row) => (row.band === null ? 0 : row.bytes))))} on the card`,
    );
    more.hidden = found.length <= most;
  }

  const oninput = (event) => {
    state.query = event.target.value;
    list(ROWS_AT_ONCE);
  };
  list(ROWS_AT_ONCE);
  const column = (name, classes) => html("th", { scope: "col", class: classes }, name);
  const columns = [
    column("Size", "figure size"),
    column("Share", "share"),
    column("Blocks", "figure size"),
    hasHolders && column("Held by", "holder"),
    column("What", "what"),
    column("Made at"),
  ];
  return [
    heading(
      "Holders",
      tally,
      html("input", {
        id: "search",
        type: "search",
        value: state.query,
        placeholder: "Search variables and lines ( / )",
        "aria-label": "Search the holders",
        oninput,
      }),
    ),
    html(
      "div",
      { class: "scroller", tabindex: 0, role: "region", "aria-label": "The holders" },
      html("table", {}, html("thead", {}, html("tr", {}, columns)), body),
      more,
    ),
    hasHolders &&
      caption(
        "Variables and roles were read at a failure or at exit. A block that was freed before then has neither.",
      ),
    count > 0 &&
      thinned(`the ${counted(count, "smallest row")} (${size(bytes)}) are left out, and are not searched.`),
  ];
}
