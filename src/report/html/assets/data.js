// Unpacks the data that the page carries: JSON, deflated and in base64.

/** @import { Index, Lane } from "#page/schema.js" */

/** @param {string} id */
async function unpack(id) {
  const element = document.getElementById(`data-${id}`);
  if (!element) return null;
  const deflated = Uint8Array.from(atob(element.textContent), (character) => character.charCodeAt(0));
  const json = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(json).json();
}

/** @returns {Promise<Index>} */
export function unpackIndex() {
  return unpack("index");
}

/**
 * @param {string} id
 * @returns {Promise<Lane | null>} Null if the page had no room for the lane.
 */
export function unpackLane(id) {
  return unpack(id);
}
