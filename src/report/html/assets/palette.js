// The colours, names and numbers of a lane's memory, which are the same in every picture.

/** @import { Blame, Gpu } from "#page/schema.js" */

/**
 * Memory that is drawn in one colour.
 * @typedef {object} Category
 * @property {string} ink The classes in theme.css that give its fill, and the colour of text on it.
 * @property {string} name
 * @property {string} [number] What its badge shows.
 * @property {string} [code] Its line of source.
 * @property {boolean} [isBlamed]
 */

export class Palette {
  /**
   * @param {Gpu} gpu
   * @param {Blame} blame
   */
  constructor(gpu, blame) {
    const unblamed = gpu.bands.filter((band) => band.culprit === null);
    /** @type {Category[]} */
    this.lines = gpu.bands.map((band) => ({
      ink: band.culprit === null ? `cool${unblamed.indexOf(band)}` : `hot${band.culprit}`,
      number: String(band.number),
      name: band.place,
      code: band.code,
      isBlamed: band.culprit !== null,
    }));
    /** @type {Category} */
    this.idle = {
      ink: blame.idle ? "idle blamed" : "idle",
      name: "reserved but idle",
      isBlamed: blame.idle,
    };
    /** @type {Category} */
    this.outside = {
      ink: blame.outside ? "outside blamed" : "outside",
      name: "contexts, other processes",
      isBlamed: blame.outside,
    };
  }

  /**
   * @param {number | null} band Null for memory that is not of one band.
   * @returns {Category}
   */
  ofBand(band) {
    if (band === null) return { ink: "mixed", name: "" };
    return this.lines[band] ?? { ink: "rest", name: "other lines" };
  }
}
