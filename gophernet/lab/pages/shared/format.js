// Numbers and lists as people read them.

const withMinus = (text) => text.replaceAll("-", "−");

/** At most so many significant digits. The server sends null for a number that has overflowed. */
export function figure(value, digits = 4) {
  if (!Number.isFinite(value)) return "–";
  const rounded = Number(value.toPrecision(digits));
  const extreme = rounded !== 0 && (Math.abs(rounded) < 1e-4 || Math.abs(rounded) >= 1e9);
  return withMinus(extreme ? rounded.toExponential() : String(rounded));
}

export function fixed(value, decimals) {
  return Number.isFinite(value) && Math.abs(value) < 1e5 ? withMinus(value.toFixed(decimals)) : figure(value, 3);
}

/** Only all is 100%, and only none is 0%. What would round to them is ">99.9%" or "<0.1%". */
export function percent(fraction, decimals = 1) {
  if (!Number.isFinite(fraction)) return "–";
  const [text, least] = [fixed(100 * fraction, decimals), 10 ** -decimals];
  if (fraction < 1 && Number(text) === 100) return `>${fixed(100 - least, decimals)}%`;
  return fraction > 0 && Number(text) === 0 ? `<${fixed(least, decimals)}%` : `${text}%`;
}

/** Labels for the ends or ticks of a range. Each keeps its whole part, and is within 1% of the way to its neighbour. */
export function rangeLabels(values, digits = 3) {
  return values.map((value) => {
    const gap = Math.min(...values.map((other) => Math.abs(other - value) || Infinity));
    let shown = Math.abs(value) < 1e9 ? Math.max(digits, Math.abs(value).toFixed(0).length) : digits;
    while (shown < 17 && Math.abs(value.toPrecision(shown) - value) > gap / 100) shown++;
    return figure(value, shown);
  });
}

/** A typed number as { value }, or { problem } in words. It takes a decimal comma, and the page's own minus sign. */
export function readNumber(typed) {
  const text = typed.trim().replace(/[−–]/g, "-");
  if (/^[+-]?[1-9]\d{0,2},\d{3}$/.test(text)) {
    return { problem: `“${text}” can be read two ways. Write ${text.replace(",", "")} or ${text.replace(",", ".")}.` };
  }
  const value = /^[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?$/i.test(text) ? Number(text.replace(",", ".")) : NaN;
  return Number.isFinite(value) ? { value } : { problem: "Write a number, such as 1250 or −0.5." };
}

export function span([low, high]) {
  return low === -high ? `±${high}` : rangeLabels([low, high], 4).join(" to ");
}

export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** A flat list in groups: [1, 2, 3, 4] as [[1, 2], [3, 4]]. */
export function inGroups(items, size) {
  return Array.from({ length: Math.floor(items.length / size) }, (_, at) => items.slice(at * size, (at + 1) * size));
}
