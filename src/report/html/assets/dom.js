// Makes elements. Text only ever goes in as text nodes: nothing here parses markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  return show(element, children);
}

// Children may be nested in lists, and any that is false, null or empty is left out.
function show(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const span = (classes, ...children) => html("span", { class: classes }, children);
const button = (label, onclick, name) =>
  html("button", { type: "button", onclick, "aria-label": name, title: name }, label);
const caption = (...text) => html("p", { class: "caption" }, text);
const thinned = (text) => html("p", { class: "thinned" }, `Thinned: ${text}`);
const heading = (title, aside, ...controls) =>
  html("div", { class: "heading" }, html("h3", {}, title), span("aside", aside), controls);

// Buttons of which one is pressed. `options` has a value and a label for each.
function choice(name, options, chosen, onchoose) {
  const buttons = options.map(([value, label]) =>
    button(label, () => {
      press(value);
      onchoose(value);
    }),
  );
  const press = (value) =>
    buttons.forEach((each, index) => each.setAttribute("aria-pressed", options[index][0] === value));
  press(chosen);
  return html("div", { class: "choice", role: "group", "aria-label": name }, buttons);
}

// A picture that takes the keyboard. `keys` has an action for each key that it uses.
const keyboard = (name, keys) => ({
  tabindex: 0,
  role: "application",
  "aria-label": name,
  onkeydown(event) {
    if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key](event);
  },
});

const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
const sum = (values) => values.reduce((all, value) => all + value, 0);
const highest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
const percent = (part, whole) => `${(100 * part) / (whole || 1)}%`;
