// Makes elements. Text only ever goes in as text nodes, so no name from a recording is parsed as markup.

/**
 * Children may be nested in lists, and any that is false, null, undefined or empty is left out.
 * @typedef {Node | string | false | null | undefined | Child[]} Child
 */

/** @typedef {GlobalEventHandlersEventMap} Events */
/** @typedef {{ [Name in keyof Events as `on${Name}`]?: (event: Events[Name]) => void }} Listeners */
/** @typedef {Listeners & { style?: Record<string, string>, [name: string]: unknown }} Attributes */

/**
 * @param {Element} element
 * @param {Child} child
 */
function append(element, child) {
  if (Array.isArray(child)) {
    for (const each of child) append(element, each);
  } else if (child) {
    element.append(child);
  }
}

/**
 * @param {Element} element
 * @param {Child[]} children
 */
export function setChildren(element, ...children) {
  element.replaceChildren();
  append(element, children);
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {Attributes} attributes
 */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") {
      // The Content-Security-Policy forbids the style attribute, but allows the style property.
      Object.assign(element.style, value);
    } else if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    } else if (value !== null && value !== undefined) {
      element.setAttribute(name, String(value));
    }
  }
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  setAttributes(element, attributes);
  append(element, children);
  return element;
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  setAttributes(element, attributes);
  append(element, children);
  return element;
}

/** @type {(classes: string, ...children: Child[]) => HTMLElement} */
export const span = (classes, ...children) => html("span", { class: classes }, children);

/**
 * Joins the names that are not false.
 * @param {(string | false)[]} names
 */
export function classNames(...names) {
  return names.filter(Boolean).join(" ");
}

/**
 * An element that body.html has.
 * @param {"theme" | "ranks" | "lane" | "tip"} id
 */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}
