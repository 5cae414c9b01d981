"use strict";
// Numbers as text.

// The fewest digits that give the same number in its dtype.
function exact(value, dtype) {
  if (dtype === "bool") return String(value > 0);
  const isSingle = (dtype === "float32" || dtype === "float16") && Number.isFinite(value);
  for (let digits = 1; isSingle && digits <= 9; digits++) {
    const rounded = Number(value.toPrecision(digits));
    if (Math.fround(rounded) === value) return String(rounded);
  }
  return String(value);
}

// About four digits. A number that is not whole never looks whole.
function brief(value, dtype) {
  if (!Number.isFinite(value) || Number.isInteger(value)) return exact(value, dtype);
  const candidates = [Math.abs(value) >= 1000 ? value.toFixed(1) : value.toPrecision(4), value.toFixed(5)].map(Number);
  return String(candidates.find(each => !Number.isInteger(each)) ?? `≈${Math.round(value)}`);
}

const format = (value, dtype) => (state.exact ? exact : brief)(value, dtype);
const grouped = count => count.toLocaleString("en");
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

// The ends of a range, each in few digits, but enough to tell how far apart they are.
function rangeTexts(ends, dtype) {
  const slack = Math.abs(ends.at(-1) / 20 - ends[0] / 20) || Infinity;
  return ends.map(value => {
    const rounded = range(14, 4).map(digits => String(Number(value.toPrecision(digits))));
    const short = [brief(value, dtype), rounded[0], value.toExponential(1)].filter(text => text.length <= 8);
    const texts = [...short, ...rounded, exact(value, dtype)];
    return texts.find(text => Math.abs(text.replace("≈", "") - value) <= slack);
  });
}

function percent(share, dtype, spell) {
  if (state.exact || spell === exact || !(share >= 0 && share <= 1)) return spell(share, dtype);
  return share > 0 && share < 0.01 ? "<1%" : share > 0.99 && share < 1 ? ">99%" : `${Math.round(100 * share)}%`;
}

// JSON has no NaN or infinity, so they come as Python spells them.
const fromJson = value => ({ nan: NaN, inf: Infinity, "-inf": -Infinity })[value] ?? value;

function listed(texts, total = texts.length) {
  return texts.join(", ") + (total > texts.length ? ` and ${grouped(total - texts.length)} more` : "");
}
