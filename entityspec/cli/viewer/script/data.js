// The embedded data. An episode of T steps has T + 1 states, and step t leaves state t.

const ARRAYS = {
  bool: Uint8Array,
  uint8: Uint8Array,
  int8: Int8Array,
  uint16: Uint16Array,
  int16: Int16Array,
  uint32: Uint32Array,
  int32: Int32Array,
  uint64: BigUint64Array,
  int64: BigInt64Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};
const MAX_ELEMENTS = 32,
  MAX_PIXELS = 8; // spelt out of one vector, and of one picture

const content = JSON.parse(document.getElementById("content").textContent);
content.entities.forEach((entity, index) => Object.assign(entity, { index }));
content.episodes.forEach(each => Object.assign(each, { score: fromJson(each.score) }));
const entityNamed = name => content.entities.find(entity => entity.name === name);
const range = (count, start = 0) => Array.from({ length: count }, (_, number) => start + number);
const product = shape => shape.reduce((a, b) => a * b, 1);
const indexIn = (shape, element) =>
  shape.map((length, n) => Math.floor(element / product(shape.slice(n + 1))) % length);

function fromHalf(bits) {
  const sign = bits >> 15 ? -1 : 1,
    exponent = (bits >> 10) & 31,
    fraction = bits & 1023;
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
}

const HALVES = new Float32Array(1 << 16).map((_, bits) => fromHalf(bits));

// The least and the greatest finite value.
function extent(values, low = Infinity, high = -Infinity) {
  for (let i = 0; i < values.length; i++) {
    const value = Number(values[i]);
    if (value < low && value > -Infinity) low = value;
    if (value > high && value < Infinity) high = value;
  }
  return [low, high];
}

// An array of rows, each `width` elements. With `offsets`, each time has any number of rows, and otherwise one.
class Column {
  constructor({ dtype, shape: [length, ...shape], start, offsets, absent }, buffer) {
    Object.assign(this, { dtype, length, shape, offsets, absent, width: product(shape) });
    this.data = new ARRAYS[dtype](buffer, start, length * this.width);
    if (dtype === "float16") this.data = new Float32Array(this.data).map(bits => HALVES[bits]);
  }

  first(time) {
    return this.offsets ? this.offsets.at(time) : time;
  }

  count(time) {
    return this.first(time + 1) - this.first(time);
  }

  isAbsent(row) {
    return this.absent?.data[row] === 1;
  }

  // An absent value reads as NaN.
  at(row, element = 0) {
    return this.isAbsent(row) ? NaN : Number(this.data[row * this.width + element]);
  }

  values(row, spell = format, shape = this.shape) {
    return new Values(shape, element => spell(this.data[row * this.width + element], this.dtype));
  }

  text(row, spell) {
    return String(this.values(row, spell));
  }
}

// One number or an array of them, whose `textAt` spells an element. As a string, a long one has only its first few.
class Values {
  constructor(shape, textAt) {
    const size = product(shape),
      count = Math.min(size, shape.length > 1 && size > 2 * MAX_PIXELS ? MAX_PIXELS : MAX_ELEMENTS);
    Object.assign(this, { shape, textAt, size, count, isCut: count < size });
  }

  toString() {
    const { shape, textAt, count, isCut } = this;
    if (!shape.length) return textAt(0);
    return `[${range(count).map(textAt).join(", ")}${isCut ? ", …" : ""}]${shape.length > 1 ? ` (${shape.join(" × ")})` : ""}`;
  }
}

// An observation's or an action's array that no spec declares, or one of its texts.
function leafValues(leaf, time, spell) {
  if (Array.isArray(leaf)) return leaf[time];
  return leaf.values(leaf.first(time), spell, leaf.offsets && [leaf.count(time), ...leaf.shape]);
}

// The entity and the row that a number stands for. `targets` has each entity's name and first number.
function targetRow(targets, number) {
  const [name, first] = targets.findLast(([, first]) => first <= number);
  return [entityNamed(name), number - first];
}

// One row of an entity at one time.
class Thing {
  constructor(entity, time, row) {
    this.entity = entity;
    this.time = time;
    this.row = row;
    this.place = episode.entities[entity.index].ids.first(time) + row; // among the rows of all times
  }

  static at(entity, time, row) {
    return row >= 0 && row < episode.count(entity, time) ? new Thing(entity, time, row) : null;
  }

  get id() {
    return episode.names.ids[this.entity.index][episode.entities[this.entity.index].ids.data[this.place]] ?? null;
  }

  get name() {
    if (this.entity.global) return this.entity.name;
    return this.id === null ? `${this.entity.name}[${this.row}]` : `${this.entity.name}#${this.id}`;
  }

  equals(other) {
    return this.entity === other?.entity && this.place === other.place;
  }

  column(number) {
    return episode.entities[this.entity.index].features[number];
  }

  // What it earned in the step from this time, if it has a reward of its own. Otherwise null.
  reward(spell = format) {
    const [column] = episode.entityRewards[this.entity.index] ?? [];
    if (!column || this.time >= episode.shown) return null;
    return column.text(column.first(this.time) + this.row, spell);
  }

  // What the reference `number` points at, or null.
  referent(number) {
    const value = this.column(number).at(this.place);
    if (Number.isNaN(value)) return null;
    const [entity, row] = targetRow(this.entity.features[number].targets, value);
    return Thing.at(entity, this.time, row);
  }

  // As `Values`, or as a text.
  values(number, spell = format) {
    const feature = this.entity.features[number],
      column = this.column(number);
    if (feature.kind === "reference") return this.referent(number)?.name ?? "none";
    if (column.isAbsent(this.place)) return "absent";
    if (feature.kind === "tags") return `{${feature.labels.filter((_, tag) => column.at(this.place, tag)).join(", ")}}`;
    return column.values(this.place, feature.kind === "category" ? position => labelOf(feature, position) : spell);
  }
}

function labelOf(feature, position) {
  return feature.labels ? feature.labels[position] : String(BigInt(feature.start) + BigInt(position));
}

class Episode {
  // packing.py gives the layout of the bytes.
  static async load(facts) {
    const text = atob(document.getElementById(`episode-${facts.number}`).textContent),
      bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    const buffer = await new Response(
      new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")),
    ).arrayBuffer();
    const end = buffer.byteLength - 4,
      json = new TextDecoder().decode(buffer.slice(new DataView(buffer).getUint32(end, true), end));
    return new Episode(
      facts,
      JSON.parse(json, (key, value) => (value?.dtype ? new Column(value, buffer) : value)),
    );
  }

  #cache = new Map();

  constructor(facts, columns) {
    Object.assign(this, facts, columns);
    const sum = time => range(this.rewards.width).reduce((total, element) => total + this.rewards.at(time, element), 0);
    this.totalRewards = range(this.shown).map(sum);
    this.returns = [0]; // before each step
    for (const reward of this.totalRewards) this.returns.push(this.returns.at(-1) + reward);
  }

  // For what takes a pass over the whole episode.
  cached(key, compute) {
    const text = JSON.stringify(key);
    if (!this.#cache.has(text)) this.#cache.set(text, compute());
    return this.#cache.get(text);
  }

  count(entity, time) {
    return this.entities[entity.index].ids.count(time);
  }

  things(entity, time) {
    return range(this.count(entity, time)).map(row => new Thing(entity, time, row));
  }

  // At each time, the row that has this id, or null. An entity without ids is followed by its row number.
  follow(entity, id, row) {
    return this.cached(["follow", entity.index, id, row], () => {
      const { ids } = this.entities[entity.index],
        number = this.names.ids[entity.index].indexOf(id);
      const find = time => (number < 0 ? -1 : ids.data.subarray(ids.first(time), ids.first(time + 1)).indexOf(number));
      return range(this.shown + 1).map(time => Thing.at(entity, time, id === null ? row : find(time)));
    });
  }
}
