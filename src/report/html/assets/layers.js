// The two ways to stack the timeline's memory: by source line, and by role.

/** @import { Category, Palette } from "#page/palette.js" */
/** @import { Series } from "#page/series.js" */

/**
 * A category, with its bytes at each point of the series.
 * @typedef {Category & { values: Float64Array }} Layer
 */

/** Where each role is in the timeline's data. The first four come from a census, and the rest from stacks. */
const Role = {
  WEIGHTS: 0,
  GRADIENTS: 1,
  OPTIMIZER_STATE: 2,
  ACTIVATIONS: 3,
  MADE_IN_SETUP: 4,
  MADE_IN_BACKWARD: 5,
  MADE_BY_OPTIMIZER: 6,
  MADE_IN_FORWARD: 7,
  OTHER_TENSORS: 8,
  OUTSIDE_CACHE: 9,
};

/** From the bottom up. Each role from a census is next to the role from stacks that resembles it. */
const ROLE_STACK = [
  { role: Role.OUTSIDE_CACHE, ink: "cool6" },
  { role: Role.WEIGHTS, ink: "cool0" },
  { role: Role.MADE_IN_SETUP, ink: "cool1" },
  { role: Role.OPTIMIZER_STATE, ink: "cool2" },
  { role: Role.MADE_BY_OPTIMIZER, ink: "cool3" },
  { role: Role.GRADIENTS, ink: "cool4" },
  { role: Role.MADE_IN_BACKWARD, ink: "cool5" },
  { role: Role.OTHER_TENSORS, ink: "rest" },
  { role: Role.MADE_IN_FORWARD, ink: "rose1" },
  { role: Role.ACTIVATIONS, ink: "rose0" },
];

/** @param {Layer} layer */
const hasMemory = (layer) => layer.values.some(Boolean);

/**
 * From the bottom up.
 * @param {Series} series
 * @param {Palette} palette
 * @returns {Layer[]}
 */
export function layersByLine(series, palette) {
  const layers = series.lines.map((values, band) => ({ ...palette.ofBand(band), values }));
  const otherLines = layers.splice(-1);
  return [...otherLines, ...layers].filter(hasMemory);
}

/**
 * From the bottom up, and lettered from the top down.
 * @param {Series} series
 * @returns {Layer[]}
 */
export function layersByRole(series) {
  const layers = ROLE_STACK.map(({ role, ink }) => ({ ...series.roles[role], ink })).filter(hasMemory);
  return layers.map((layer, index) => ({ ...layer, number: "ABCDEFGHIJ"[layers.length - 1 - index] }));
}
