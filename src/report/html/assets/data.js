// Unpacks the data that the page carries. It gives null for what there was no room for.

async function unpack(id) {
  const packed = document.getElementById(`data-${id}`);
  if (!packed) return null;
  const bytes = Uint8Array.from(atob(packed.textContent), (character) => character.charCodeAt(0));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}
