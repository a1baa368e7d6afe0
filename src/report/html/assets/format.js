// Sizes, times and counts, in the same words as the text report.

import { clamp } from "#page/math.js";

/** In microseconds, which is the unit of the page's times. */
export const SECOND = 1e6;
const MINUTE = 60 * SECOND;

/**
 * Rounds an exact half to even, as Rust does. Binary sizes often end in one, and `toFixed` rounds it up.
 * @param {number} value
 * @param {number} decimals
 */
function fixed(value, decimals) {
  const scaled = value * 10 ** decimals;
  const isExactHalf = scaled % 1 === 0.5 && (value * 2 ** (decimals + 1)) % 1 === 0;
  if (!isExactHalf) return value.toFixed(decimals);
  const even = 2 * Math.round(scaled / 2);
  return (even / 10 ** decimals).toFixed(decimals);
}

/** @param {number} value */
function threeDigits(value) {
  if (value < 9.995) return fixed(value, 2);
  if (value < 99.95) return fixed(value, 1);
  return fixed(value, 0);
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  const units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let value = bytes / 1024;
  while (value >= 999.5) {
    value /= 1024;
    units.shift();
  }
  return `${threeDigits(value)} ${units[0]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  const whole = Math.floor(seconds);
  if (whole < 100) return `${fixed(seconds, whole ? 1 : 3)} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
}

/**
 * A time, with enough decimals to tell it from one that is `step` away. Both are in microseconds.
 * @param {number} time
 * @param {number} step
 */
export function instant(time, step) {
  const decimals = clamp(Math.ceil(6 - Math.log10(step) - 1e-9), 0, 6);
  if (time < 100 * SECOND && step < MINUTE) return `${(time / SECOND).toFixed(decimals)} s`;
  const minutes = Math.floor(time / MINUTE);
  const seconds = ((time % MINUTE) / SECOND).toFixed(decimals);
  const parts = [];
  if (minutes >= 60) parts.push(`${Math.floor(minutes / 60)} h`);
  if (minutes % 60) parts.push(`${minutes % 60} min`);
  if (Number(seconds)) parts.push(`${seconds} s`);
  return parts.join(" ") || "0";
}

/** @param {number} value */
export const withCommas = (value) => value.toLocaleString("en-US");

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${withCommas(count)} ${noun}${count === 1 ? "" : "s"}`;

/**
 * A CSS percentage.
 * @type {(part: number, whole?: number) => string}
 */
export const percent = (part, whole = 1) => `${(100 * part) / (whole || 1)}%`;

/**
 * Joins the parts that are not empty with dots.
 * @param {(string | false | null | undefined)[]} parts
 */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");
