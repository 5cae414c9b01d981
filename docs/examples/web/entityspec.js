// Encodes observations and reads actions from an entityspec manifest alone, and plays an exported policy.
// It runs in browsers and under Node. The manual's page on the manifest defines each step.

const VERSION = 1;
const TYPED_ARRAYS = {
  bool: Uint8Array,
  uint8: Uint8Array,
  int8: Int8Array,
  uint16: Uint16Array,
  int16: Int16Array,
  uint32: Uint32Array,
  int32: Int32Array,
  uint64: BigUint64Array,
  int64: BigInt64Array,
  float16: Float32Array, // rounded to half precision
  float32: Float32Array,
  float64: Float64Array,
};

const product = shape => shape.reduce((a, b) => a * b, 1);
const range = count => Array.from({ length: count }, (_, number) => number);
const byName = (items, valueOf, name = "name") => Object.fromEntries(items.map(each => [each[name], valueOf(each)]));
const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);

function refuse(place, value, expected) {
  throw new RangeError(`${place} = ${typeof value === "number" ? value : JSON.stringify(value)}: expected ${expected}`);
}

// To the nearest float16, and to the even one at a tie.
function roundToHalf(value) {
  let unit = 2 ** -24;
  while (Math.abs(value) >= 2048 * unit && unit < 32) unit *= 2;
  const rounded = Math.round(value / unit);
  return (rounded - value / unit === 0.5 && rounded % 2 ? rounded - 1 : rounded) * unit;
}

// All arithmetic is in float64, as JavaScript's numbers are. This is the only rounding.
function typed(dtype, values) {
  const convert = dtype.endsWith("int64") ? BigInt : dtype === "float16" ? roundToHalf : Number;
  return TYPED_ARRAYS[dtype].from(values, value => convert(value));
}

// The elements of nested arrays in C order. Any level may hold typed arrays.
function elementsOf(value, shape, place) {
  if (!shape.length) return [value];
  if (typeof value !== "object" || value?.length !== shape[0]) refuse(place, value, `an array of shape [${shape}]`);
  return Array.from(value).flatMap((each, n) => elementsOf(each, shape.slice(1), `${place}[${n}]`));
}

function nested(elements, [length, ...rest]) {
  const size = product(rest);
  return rest.length ? range(length).map(n => nested(elements.slice(n * size, (n + 1) * size), rest)) : elements;
}

const lookups = new WeakMap();

function positionOf(categories, label, place) {
  const { count, first, labels } = categories;
  if (labels && !lookups.has(categories))
    lookups.set(categories, new Map(labels.map((each, n) => [JSON.stringify(each), n])));
  const position = labels
    ? lookups.get(categories).get(JSON.stringify(label))
    : Number.isSafeInteger(label) && label - first;
  if (Number.isInteger(position) && position >= 0 && position < count) return position;
  refuse(place, label, labels ? `one of ${JSON.stringify(labels)}` : `${first} to ${first + count - 1}`);
}

// Each kind gives the stored numbers for one element of a feature's value.
const KINDS = {
  number({ limits, integer, log }, value, place, element) {
    const { least, most, low, high, offset, span } = limits[element % limits.length];
    let x = typeof value === "boolean" ? Number(value) : value;
    if (!(integer ? Number.isInteger(x) : Number.isFinite(x)) || x < least || x > most) {
      refuse(place, value, `${integer ? "a whole number" : "a number"} in ${low}..${high}`);
    }
    x = Math.min(Math.max(x, low), high);
    if (log) x = Math.sign(x) * Math.log1p(Math.abs(x));
    return [(x - offset) / span];
  },
  angle({ period, radians }, value, place) {
    if (!Number.isFinite(value)) refuse(place, value, "a finite number");
    const rest = value % period,
      angle = (rest < 0 ? rest + period : rest) * radians;
    return [Math.cos(angle), Math.sin(angle)];
  },
  index: (feature, label, place) => [positionOf(feature, label, place)],
  one_hot: (feature, label, place) => KINDS.tags(feature, [label], place),
  tags(feature, labels, place) {
    if (!Array.isArray(labels) && !(labels instanceof Set)) refuse(place, labels, "a list of labels");
    const columns = new Array(feature.count).fill(0);
    for (const label of labels) columns[positionOf(feature, label, place)] = 1;
    return columns;
  },
  reference({ targets, takes_pairs }, value, place, element, scene) {
    const [entity, id] = takes_pairs && Array.isArray(value) ? value : [null, value];
    // Among several entities, a bare row number would not say whose it is.
    const isMeant = name => (entity === null ? !takes_pairs || scene.hasIds(name) : name === entity);
    const found = targets.filter(each => isMeant(each.entity) && scene.rows[each.entity].has(id));
    if (found.length !== 1) refuse(place, value, `one row of ${targets.map(each => each.entity).join(" or ")}`);
    return [found[0].first + scene.rows[found[0].entity].get(id)];
  },
};

// The rows of one observation: each entity's ids, which are row numbers unless given, and the row of each id.
class Scene {
  constructor(entities, countOf, ids) {
    this.hasIds = name => own(ids, name) !== undefined;
    this.ids = byName(entities, ({ name }) => own(ids, name) ?? range(countOf(name)));
    this.rows = byName(entities, ({ name }) => new Map(this.ids[name].map((id, row) => [id, row])));
    for (const { name, max_count } of entities) {
      const count = countOf(name);
      if (max_count !== null && count > max_count) refuse(`${name}.length`, count, `at most ${max_count}`);
      if (this.rows[name].size !== count || this.ids[name].length !== count) {
        refuse(`ids.${name}`, this.ids[name], `${count} different ids`);
      }
    }
  }

  count(entities) {
    return entities.length ? entities.reduce((total, name) => total + this.ids[name].length, 0) : 1;
  }

  // For each actor of an action, its entity and its row.
  actors({ actors }) {
    return actors.length ? actors.flatMap(name => this.ids[name].map((_, row) => [name, row])) : [[null, 0]];
  }

  // The entity and the row that a target's number stands for, or null if there is none.
  target({ targets }, number) {
    const { entity, first } = targets.findLast(each => each.first <= number) ?? targets[0];
    return number >= first && number - first < this.ids[entity].length ? [entity, number - first] : null;
  }
}

export class Encoder {
  constructor(manifest) {
    if (manifest.format !== "entityspec manifest") refuse("manifest.format", manifest.format, '"entityspec manifest"');
    if (manifest.version !== VERSION) refuse("manifest.version", manifest.version, VERSION);
    this.manifest = manifest;
    this.widths = byName(manifest.arrays, ({ shape }) => product(shape), "key");
  }

  // `observation` has a list of rows for each entity, one row as "global", and the masks. A row is an object with the
  // features' names, or a list of their values. `ids` may have a list for each entity. Gives {key: {shape, data}}.
  encode(observation, ids = {}) {
    const { arrays, entities, globals, actions } = this.manifest;
    const known = [...entities.map(each => each.name), globals?.name, ...actions.map(each => each.mask)];
    for (const key of Object.keys(observation)) if (!known.includes(key)) refuse("a key", key, known.filter(Boolean));
    const rowsOf = name => own(observation, name) ?? [],
      scene = new Scene(entities, name => rowsOf(name).length, ids);
    const out = byName(arrays, ({ key, rows }) => new Float64Array(scene.count(rows) * this.widths[key]), "key");
    for (const entity of entities) {
      rowsOf(entity.name).forEach((row, n) => this.#writeRow(out, entity, n, row, `${entity.name}[${n}]`, scene));
    }
    if (globals) this.#writeRow(out, globals, 0, observation.global, "global", scene);
    for (const action of actions.filter(each => each.mask)) writeMask(out[action.mask], action, observation, scene);
    const finish = ({ key, dtype, rows, shape }) => ({
      shape: rows.length ? [scene.count(rows), ...shape] : shape,
      data: typed(dtype, out[key]),
    });
    return byName(arrays, finish, "key");
  }

  #writeRow(out, { name, features }, number, row, rowPlace, scene) {
    if (typeof row !== "object" || row === null || (Array.isArray(row) && row.length !== features.length)) {
      refuse(rowPlace, row, `a row of ${features.map(each => each.name).join(", ")}`);
    }
    features.forEach((feature, position) => {
      const { key, shape, presence } = feature,
        place = `${rowPlace}.${feature.name}`;
      const given = Array.isArray(row) ? row[position] : row[feature.name],
        value = given === undefined ? feature.default : given;
      let at = number * this.widths[key] + feature.column;
      if (value === null && feature.optional) {
        if (feature.kind === "reference") out[key][at] = -1;
        return;
      }
      if (presence !== null) out[name][number * this.widths[name] + presence] = 1;
      const fills = given === undefined && !Array.isArray(value); // a default may be one value for all elements
      (fills ? new Array(product(shape)).fill(value) : elementsOf(value, shape, place)).forEach((each, element) => {
        for (const stored of KINDS[feature.kind](feature, each, place, element, scene)) out[key][at++] = stored;
      });
    });
  }

  #sceneOf(arrays, ids = {}) {
    return new Scene(this.manifest.entities, name => arrays[name].shape[0], ids);
  }

  // The arrays padded and end to end, as `FlattenEntities` gives them.
  flatten(arrays) {
    const { flat, entities } = this.manifest,
      scene = this.#sceneOf(arrays);
    if (!flat) throw new RangeError("this spec has no flat form (give each entity a max_count)");
    const out = new Float64Array(flat.size),
      owners = byName(this.manifest.arrays, each => each.rows, "key");
    for (const { key, start, shape, padding, marks } of flat.parts) {
      out.fill(padding, start, start + product(shape));
      if (marks !== null) out.fill(1, start, start + scene.count([marks]));
      else if (!owners[key].length) out.set(Array.from(arrays[key].data, Number), start);
      else {
        let [from, to] = [0, start];
        for (const name of owners[key]) {
          const size = scene.count([name]) * this.widths[key];
          out.set(Array.from(arrays[key].data.slice(from, (from += size)), Number), to);
          to += entities.find(each => each.name === name).max_count * this.widths[key];
        }
      }
    }
    return typed(flat.dtype, out);
  }

  // From each action's values, in one flat list, to what the game gets: {name: {actors, labels | targets | values}}.
  // An actor is left out if the action's `when` does not hold for it, or its choice is not legal.
  decode(values, arrays, ids = {}) {
    const scene = this.#sceneOf(arrays, ids),
      actions = byName(this.manifest.actions, action => action);
    const numbers = byName(this.manifest.actions, ({ name }) => Array.from(values[name], Number)),
      starts = byName(this.manifest.actions, ({ actors }) =>
        Object.fromEntries(actors.map((name, n) => [name, n && scene.count(actors.slice(0, n))])),
      );
    const placeOf = (action, [entity, row]) => (action.actors.length ? starts[action.name][entity] + row : 0);
    const chosen = (action, actor) => numbers[action.name][placeOf(action, actor)];
    const isLegal = (action, actor, value = chosen(action, actor)) =>
      action.kind === "continuous" ||
      (value >= 0 &&
        value < action.count &&
        (!action.mask || arrays[action.mask].data[placeOf(action, actor) * action.count + value] === 1) &&
        (action.kind !== "select" || value === action.no_target || scene.target(action, value) !== null));
    const holds = ({ action: name, values, picks_actor }, actor) => {
      const value = chosen(actions[name], actor);
      if (!acts(actions[name], actor) || !values.includes(value)) return false;
      return !picks_actor || scene.target(actions[name], value).every((part, n) => part === actor[n]);
    };
    const acts = (action, actor) => isLegal(action, actor) && action.when.every(each => holds(each, actor));
    const named = ([entity, row]) => [entity, scene.ids[entity][row]];
    return byName(this.manifest.actions, action => {
      const acting = scene.actors(action).filter(actor => acts(action, actor)),
        size = product(action.shape);
      const actors = acting.map(actor =>
        actor[0] === null ? null : action.names_entity ? named(actor) : named(actor)[1],
      );
      if (action.kind === "continuous") {
        const clamp = (value, n) => Math.min(Math.max(value, action.low[n]), action.high[n]);
        const valueOf = place =>
          nested(numbers[action.name].slice(place * size, (place + 1) * size).map(clamp), action.shape);
        return { actors, values: acting.map(actor => valueOf(placeOf(action, actor))) };
      }
      const picks = acting.map(actor => chosen(action, actor));
      if (action.kind === "choice")
        return { actors, labels: picks.map(n => (action.labels ? action.labels[n] : action.first + n)) };
      return { actors, targets: picks.map(n => (n === action.no_target ? null : named(scene.target(action, n)))) };
    });
  }
}

// A raw mask of a `Select` has a column for each target that is present, and the encoded one for each number.
function writeMask(out, action, observation, scene) {
  const { mask, actors, count, targets, no_target = null } = action;
  const columns =
    targets?.flatMap(({ entity, first }) => scene.ids[entity].map((_, row) => first + row)) ?? range(count);
  const shape = actors.length ? [scene.count(actors), columns.length] : [columns.length];
  elementsOf(own(observation, mask), shape, mask).forEach((value, n) => {
    if (![true, false, 1, 0].includes(value)) refuse(`an element of ${mask}`, value, "true or false");
    out[Math.floor(n / columns.length) * count + columns[n % columns.length]] = value;
  });
  for (const row of range(no_target === null ? 0 : scene.count(actors))) out[row * count + no_target] = 1;
}

const NOISES = {
  uniform: () => Math.floor(Math.random() * 2 ** 24) / 2 ** 24, // which stays below 1 as a float32
  normal: () => Math.sqrt(-2 * Math.log(1 - Math.random())) * Math.cos(2 * Math.PI * Math.random()),
};

async function sha256(bytes) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, byte => byte.toString(16).padStart(2, "0")).join("");
}

// An exported policy. `ort` is the module onnxruntime-web, and `read(name)` gives the bytes of a file of its folder.
export class Bot {
  static async load(ort, read, { deterministic = false } = {}) {
    const encoder = new Encoder(JSON.parse(new TextDecoder().decode(await read("manifest.json"))));
    const { graph } = encoder.manifest;
    if (!graph) throw new RangeError("this manifest has no policy (give a folder that export-policy wrote)");
    const model = new Uint8Array(await read(graph.file));
    // A cache may hold one of the files from an earlier export. Plain HTTP has no `subtle`, except on localhost.
    if (crypto.subtle && (await sha256(model)) !== graph.sha256) {
      throw new RangeError(`${graph.file} is not the one that manifest.json was written with`);
    }
    const session = await ort.InferenceSession.create(model);
    return Object.assign(new Bot(), { ort, encoder, session, deterministic, memory: null });
  }

  // Call it when an episode starts.
  reset() {
    this.memory = null;
  }

  // From what `Encoder.encode` takes to what `Encoder.decode` gives.
  async decide(observation, ids = {}) {
    const arrays = this.encoder.encode(observation, ids),
      { outputs } = this.encoder.manifest.graph;
    const results = await this.run(arrays),
      values = {};
    for (const { name, action, memory } of outputs) {
      if (memory) this.memory = results[name].data;
      else values[action] = results[name].data;
    }
    return this.encoder.decode(values, arrays, ids);
  }

  // The graph's outputs. `given` may fix the values of any input.
  run(arrays, given = {}) {
    const { graph, actions } = this.encoder.manifest;
    const tensorOf = ({ name, dtype, array, action, noise, shape }) => {
      if (array !== undefined) return new this.ort.Tensor(dtype, typed(dtype, arrays[array].data), arrays[array].shape);
      const actors = actions.find(each => each.name === action)?.actors.map(entity => arrays[entity].shape[0]);
      const whole = actors ? [actors.length ? actors.reduce((a, b) => a + b) : 1, ...shape] : shape;
      const draw = noise && !this.deterministic ? NOISES[noise] : () => 0;
      const values = given[name] ?? (!noise && this.memory ? this.memory : range(product(whole)).map(draw));
      return new this.ort.Tensor(dtype, typed(dtype, values), whole);
    };
    return this.session.run(byName(graph.inputs, tensorOf));
  }
}
