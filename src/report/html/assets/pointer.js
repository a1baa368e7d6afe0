// Pointing at a part of a picture, by mouse or by key, and the note that describes it.

const tip = document.getElementById("tip");
const hideTip = () => show(tip);

function showTip(lines, x, box) {
  show(
    tip,
    lines.filter(Boolean).map((line) => html("p", {}, line)),
  );
  tip.style.left = "0";
  const [width, height] = [tip.offsetWidth, tip.offsetHeight];
  tip.style.left = `${clamp(x - width / 2, 4, document.documentElement.clientWidth - width - 4)}px`;
  tip.style.top = `${box.bottom + height + 12 < innerHeight ? box.bottom + 8 : box.top - height - 12}px`;
}

// Keeps which of a picture's parts is pointed at. A part has an `element` and can `describe` itself,
// and may name `related` elements to mark with it.
class Pointer {
  parts = [];
  part = null;

  add(part) {
    this.parts.push(part);
    part.element.addEventListener("pointermove", (event) => this.point(part, event.clientX));
    part.element.addEventListener("pointerleave", () => this.point(null));
    return part.element;
  }

  point(part, x) {
    for (const [each, isOn] of [
      [this.part, false],
      [part, true],
    ]) {
      each?.element.classList.toggle("chosen", isOn);
      each?.related?.forEach((element) => element.classList.toggle("pinning", isOn));
    }
    this.part = part;
    if (!part) return hideTip();
    if (x === undefined) part.element.scrollIntoView({ block: "nearest" });
    const box = part.element.getBoundingClientRect();
    showTip(part.describe(), x ?? box.left + box.width / 2, box);
  }

  // To another of `parts`, or to the first if none is pointed at.
  move(by, parts = this.parts) {
    const place = parts.indexOf(this.part);
    this.point(parts[place < 0 && Number.isFinite(by) ? 0 : clamp(place + by, 0, parts.length - 1)]);
  }

  attributes(name, keys = {}) {
    const moves = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };
    const usual = Object.fromEntries(Object.entries(moves).map(([key, by]) => [key, () => this.move(by)]));
    return {
      ...keyboard(name, { ...usual, Escape: () => this.point(null), ...keys }),
      onblur: () => this.point(null),
    };
  }
}
