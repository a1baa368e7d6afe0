// Opens the lane that the address names, or else the one that the verdict is about.

async function start() {
  offerThemes();
  addEventListener("keydown", (event) => {
    const search = document.getElementById("search");
    if (event.key !== "/" || !search || event.target.matches("input")) return;
    event.preventDefault();
    search.focus();
  });
  const [element, index] = [document.getElementById("lane"), await unpack("index")];
  const markRank = showRanks(document.getElementById("ranks"), index);

  // A rank with several GPUs also answers to its name alone.
  const named = (id) =>
    index.lanes.find((row) => row.id === id) ?? index.lanes.find((row) => row.id.startsWith(`${id}-`));
  const wanted = () => named(location.hash.slice(1)) ?? index.lanes[0];
  async function open() {
    const row = wanted();
    element.ariaBusy = "true";
    const lane = row && (await unpack(row.id));
    if (row !== wanted()) return;
    if (row) {
      hideTip();
      markRank(row);
      showLane(element, row, lane, row === index.lanes[0]);
      element.dataset.id = row.id;
    }
    element.ariaBusy = "false";
  }
  addEventListener("hashchange", open);
  await open();
}

// The verdict stands whatever becomes of the pictures, and the reader is told why there are none.
await start().catch((error) => {
  const words = `This browser could not draw the pictures (${error.message}). They need one from 2024 or later, and the whole file.`;
  show(document.getElementById("lane"), html("section", {}, words));
  throw error;
});
