// The flame graph of live memory, with the outermost call on top.

const FRAME_HEIGHT = 22;
const NARROWEST_FRAME = 0.002;
// A deeper tree opens with the libraries' frames left out.
const DEEP = 24;

// A tree of the nodes that `keeps` accepts. The others hand their children to their parents.
function growTree(moment, keeps) {
  const root = {
    function: "all",
    place: "",
    bytes: moment.in_use,
    band: null,
    is_own: true,
    depth: 0,
    children: new Map(),
  };
  const homes = [];
  for (const node of moment.flame.nodes) {
    const parent = homes[node.parent] ?? root;
    const key = `${node.function} ${node.place}`;
    if (keeps(node) && !parent.children.has(key)) {
      parent.children.set(key, {
        ...node,
        bytes: 0,
        blocks: 0,
        parent,
        depth: parent.depth + 1,
        children: new Map(),
      });
    }
    const home = keeps(node) ? parent.children.get(key) : parent;
    if (home !== parent) {
      Object.assign(home, {
        bytes: home.bytes + node.bytes,
        blocks: home.blocks + node.blocks,
        band: home.band === node.band ? node.band : null,
      });
    }
    homes.push(home);
  }
  return { root, depth: highest(homes.map((home) => home.depth)) };
}

// Where each frame goes when `zoomed` has the whole width: it, its callers, and all under it.
function layOut(zoomed) {
  const placed = [];
  for (let node = zoomed.parent; node; node = node.parent) placed.unshift({ node, left: 0, width: 1 });
  const place = (node, left) => {
    const width = node.bytes / zoomed.bytes;
    if (!(width >= NARROWEST_FRAME)) return;
    placed.push({ node, left, width });
    for (const child of [...node.children.values()].sort((one, other) => other.bytes - one.bytes)) {
      place(child, left);
      left += child.bytes / zoomed.bytes;
    }
  };
  place(zoomed, 0);
  return placed;
}

function flameGraph(root, inks) {
  const pointer = new Pointer();
  const find = (accepts) => pointer.parts.find((part) => accepts(part.node));
  const go = (accepts) => () =>
    pointer.point(pointer.part ? (find(accepts) ?? pointer.part) : pointer.parts[0]);
  const across = (by) => () =>
    pointer.move(
      by,
      pointer.parts.filter((part) => part.node.depth === (pointer.part?.node.depth ?? 0)),
    );
  const zoomByKey = (node) => {
    draw(node);
    pointer.point(find((each) => each === node));
  };
  const keys = {
    ArrowUp: go((node) => node === pointer.part.node.parent),
    ArrowDown: go((node) => node.parent === pointer.part.node),
    ArrowLeft: across(-1),
    ArrowRight: across(1),
    Enter: () => zoomByKey(pointer.part?.node ?? root),
    Escape: () => zoomByKey(root),
  };
  const graph = html("div", {
    class: "flame",
    ...pointer.attributes("Live memory by call. Arrow keys move, and Enter zooms.", keys),
  });

  function frame({ node, left, width }) {
    const kind = node.band === null ? { ink: "mixed" } : inks.line(node.band);
    const classes = [kind.ink, !node.is_own && "library", node.is_native && "native"]
      .filter(Boolean)
      .join(" ");
    const style = { left: percent(left, 1), width: percent(width, 1), top: `${node.depth * FRAME_HEIGHT}px` };
    const words = [node.function, node.place].filter(Boolean).join(" · ");
    const element = html(
      "div",
      { class: classes, style, onclick: () => draw(node) },
      width > 0.015 && label(node.is_own && kind.number, node.bytes, node.place, node.function),
    );
    const figures = `${size(node.bytes)}${node.blocks ? ` in ${counted(node.blocks, "block")}` : ""}`;
    return pointer.add({
      element,
      node,
      describe: () => [figures, span("code", words), node.code && span("code quiet", node.code)],
    });
  }

  function draw(zoomed) {
    pointer.point(null);
    pointer.parts = [];
    const placed = layOut(zoomed);
    graph.style.height = `${(highest(placed.map(({ node }) => node.depth)) + 1) * FRAME_HEIGHT}px`;
    return show(graph, placed.map(frame));
  }
  return draw(root);
}

function flamePanel(moment, inks) {
  if (!moment.in_use) return null;
  const trees = { all: growTree(moment, () => true), own: growTree(moment, (node) => node.is_own) };
  const first = trees.all.depth > DEEP ? "own" : "all";
  const body = html("div", {}, flameGraph(trees[first].root, inks));
  const options = [
    ["own", "Your code"],
    ["all", "All frames"],
  ];
  return [
    heading(
      "Live memory by call",
      "",
      choice("Frames", options, first, (which) => show(body, flameGraph(trees[which].root, inks))),
    ),
    body,
    caption(
      "Width is bytes. Pale frames are libraries', and slanted ones are native. Click to zoom, which brings out frames too narrow to draw. Keys: arrows, Enter, Esc.",
    ),
    moment.flame.left_out > 0 &&
      thinned(
        `the ${counted(moment.flame.left_out, "smallest frame")} are left out. Their bytes are in their callers'.`,
      ),
  ];
}
