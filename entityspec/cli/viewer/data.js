"use strict";
// Reading the embedded data. An episode is a list of parts, each with a run of its states and steps.

const ARRAYS = {
  bool: Uint8Array, uint8: Uint8Array, int8: Int8Array, uint16: Uint16Array, int16: Int16Array,
  uint32: Uint32Array, int32: Int32Array, uint64: BigUint64Array, int64: BigInt64Array,
  float16: Uint16Array, float32: Float32Array, float64: Float64Array,
};
const MOST_ELEMENTS = 32; // shown of one array

function fromHalf(bits) {
  const sign = bits >> 15 ? -1 : 1, exponent = (bits >> 10) & 31, fraction = bits & 1023;
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
}

// An array with a first axis of rows, each `width` elements. It is decoded when first read.
class Column {
  constructor({ dtype, shape, base64 }) {
    Object.assign(this, { dtype, shape, base64, width: shape.reduce((a, b) => a * b, 1) });
  }

  get data() {
    const text = atob(this.base64), bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    const stored = new ARRAYS[this.dtype](bytes.buffer);
    const value = this.dtype === "float16" ? new Float32Array(stored).map(fromHalf) : stored;
    Object.defineProperty(this, "data", { value });
    return value;
  }

  at(row, element = 0) {
    return Number(this.data[row * this.width + element]);
  }

  text(row, rows = null) {
    const size = (rows ?? 1) * this.width, start = row * this.width;
    const shown = this.data.subarray(start, start + Math.min(size, MOST_ELEMENTS));
    const texts = Array.from(shown, value => (this.dtype === "bool" ? String(value > 0) : format(value)));
    if (rows === null && !this.shape.length) return texts[0];
    const shape = rows === null ? this.shape : [rows, ...this.shape];
    return `[${texts.join(", ")}${size > shown.length ? ", …" : ""}]${shape.length > 1 ? ` (${shape.join(" × ")})` : ""}`;
  }
}

function format(value) {
  if (Array.isArray(value)) return `[${value.map(format).join(", ")}]`;
  if (typeof value !== "number" || Number.isInteger(value)) return String(value);
  return String(Number(Math.abs(value) >= 1000 ? value.toFixed(1) : value.toPrecision(4)));
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function featureText(feature, column, row) {
  if (feature.labels) return feature.labels[column.at(row)];
  return feature.start ? String(BigInt(feature.start) + BigInt(column.data[row])) : column.text(row);
}

function leafText(leaf, index) {
  if (leaf.texts) return leaf.texts[index];
  if (!leaf.offsets) return leaf.values.text(index);
  const [start, count] = rowsAt(leaf, index);
  return leaf.values.text(start, count);
}

function rowsAt({ offsets }, index) {
  return offsets ? [offsets.at(index), offsets.at(index + 1) - offsets.at(index)] : [index, 1];
}

class Episode {
  constructor(facts, json) {
    Object.assign(this, facts);
    this.parts = JSON.parse(json, (key, value) => (value?.base64 === undefined ? value : new Column(value)));
    this.returns = [0]; // before each step
    for (const { rewards } of this.parts) {
      for (let start = 0; start < rewards.data.length; start += rewards.width) {
        const reward = rewards.data.subarray(start, start + rewards.width).reduce((sum, each) => sum + Number(each), 0);
        this.returns.push(this.returns.at(-1) + reward);
      }
    }
  }

  // Each gives a part and the index in it.
  state(time) {
    const part = this.parts.findLast(each => each.firstState <= time);
    return [part, time - part.firstState];
  }

  step(time) {
    if (time < 0 || time >= this.shown) return [null, 0];
    const part = this.parts.findLast(each => each.firstStep <= time);
    return [part, time - part.firstStep];
  }
}

const content = JSON.parse(document.getElementById("content").textContent);
