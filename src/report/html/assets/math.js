// Arithmetic on numbers and lists.

/** @type {(value: number, least: number, most: number) => number} */
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

/** @param {Iterable<number>} values */
export function sum(values) {
  let total = 0;
  for (const value of values) total += value;
  return total;
}

/**
 * The largest value, or 0 if there is none. `Math.max(...values)` would overflow the stack on a long list.
 * @param {Iterable<number>} values
 */
export function highest(values) {
  let most = 0;
  for (const value of values) most = Math.max(most, value);
  return most;
}

/**
 * The first of the items with the highest score. There must be at least one.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} score
 */
export function maxBy(items, score) {
  return items.reduce((best, item) => (score(item) > score(best) ? item : best));
}
