// Sizes, times and counts, in the same words as the text report.

// Binary sizes often end in an exact half, which Rust rounds to even and toFixed rounds up.
function fixed(value, decimals) {
  const scaled = value * 10 ** decimals;
  const isExactHalf = scaled % 1 === 0.5 && (value * 2 ** (decimals + 1)) % 1 === 0;
  return (isExactHalf ? (2 * Math.round(scaled / 2)) / 10 ** decimals : value).toFixed(decimals);
}

function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  const units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let value = bytes / 1024;
  for (; value >= 999.5; value /= 1024) units.shift();
  return `${fixed(value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0)} ${units[0]}`;
}

function duration(seconds) {
  const whole = Math.floor(seconds);
  if (whole < 100) return `${fixed(seconds, whole ? 1 : 3)} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
}

// A time that can be told from one `step` away. Both are in microseconds.
function instant(time, step) {
  const decimals = clamp(Math.ceil(6 - Math.log10(step) - 1e-9), 0, 6);
  if (time < 100e6 && step < 60e6) return `${(time / 1e6).toFixed(decimals)} s`;
  const minutes = Math.floor(time / 60e6);
  const parts = [
    [Math.floor(minutes / 60), "h"],
    [minutes % 60, "min"],
    [((time % 60e6) / 1e6).toFixed(decimals), "s"],
  ];
  return (
    parts
      .filter(([value]) => Number(value))
      .map((part) => part.join(" "))
      .join(" ") || "0"
  );
}

const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
