// The tables of one step: each entity's rows with their actions, and the rest as names and values.

const ROWS_ON_A_PAGE = 16;
const ELEMENTS_ON_A_PAGE = 500;
const MAX_LISTED = 6; // choices or entities in one cell

function block(title, note, buttons, ...body) {
  const heading = h("h3", null, title, note && h("small", null, ` ${note}`));
  return h("div", { class: "block" }, h("div", { class: "controls" }, heading, buttons), body);
}

// `pairs` are [name, content].
function pairTable(title, pairs, note = "", buttons = null) {
  const rows = pairs.map(([name, value]) =>
    h("tr", null, h("th", { scope: "row" }, h("span", null, name)), h("td", null, value)),
  );
  return pairs.length > 0 && block(title, note, buttons, h("table", { class: "pairs" }, h("tbody", null, rows)));
}

function linkTo(thing, text = thing.name) {
  const onclick = event => (event.stopPropagation(), select(thing));
  return h("button", { class: "link", "aria-label": `Select ${thing.name}`, onclick }, text);
}

const unfolded = new Set(); // the long arrays whose every element is listed

// `values` gives `Values` or a text for a way to spell numbers. With a `key`, a long array can be unfolded.
function valuesCell(key, values, spell = format, className = null) {
  const shown = values(spell),
    start = h("span", { class: className, title: String(values(exact)) }, String(shown));
  if (!key || !shown.isCut) return start;
  const isOpen = unfolded.has(key),
    onclick = () => (isOpen ? unfolded.delete(key) : unfolded.add(key), show());
  const toggle = h("button", { "aria-pressed": String(isOpen), onclick }, `All ${grouped(shown.size)}`);
  const { numbers, buttons } = paged(`elements ${key}`, isOpen ? shown.size : 0, ELEMENTS_ON_A_PAGE);
  const element = number =>
    h(
      "span",
      { title: values(exact).textAt(number) },
      h("small", null, `[${indexIn(shown.shape, number).join(", ")}] `),
      shown.textAt(number),
    );
  return [
    start,
    h("div", { class: "controls" }, toggle, buttons),
    isOpen && h("div", { class: "elements", tabindex: 0 }, numbers.map(element)),
  ];
}

function featureCell(thing, number, spell = format, key = null) {
  const referent = thing.entity.features[number].kind === "reference" && thing.referent(number);
  if (referent) return h("span", null, linkTo(referent));
  const className = thing.column(number).isAbsent(thing.place) ? "absent" : null;
  return valuesCell(key, each => thing.values(number, each), spell, className);
}

const featurePairs = (thing, spell) =>
  thing.entity.features.map(({ name }, n) => [name, featureCell(thing, n, spell, `${thing.entity.index} ${n}`)]);

function decisionCell(decision) {
  if (decision.fate === "ignored") return h("span", { class: "ignored" }, "ignored");
  const legal = decision.action.masked ? range(decision.action.size).filter(choice => decision.isLegal(choice)) : null;
  const labels = legal?.slice(0, MAX_LISTED).map(choice => decision.label(choice));
  return h(
    "span",
    { title: decision.text(exact) },
    h("span", { class: decision.fate }, decision.text()),
    legal && h("small", null, `legal: ${listed(labels, legal.length) || "nothing"}`),
  );
}

const tooWide = new Map(); // by entity: the width of the window in which its table did not fit

function entityTable(entity, time) {
  const count = episode.count(entity, time),
    { numbers, buttons } = paged(`entity ${entity.name}`, count, ROWS_ON_A_PAGE);
  const things = numbers.map(row => new Thing(entity, time, row)),
    hasIds = things.some(thing => thing.id !== null),
    hasRewards = things.some(thing => thing.reward() !== null),
    chosen = selected();
  const actions = time < episode.shown ? actionsOf(entity).map(number => content.actions[number].name) : [];
  const header = (name, className) => h("th", { scope: "col" }, h("span", { class: className }, name));
  const head = [
    header("row"),
    hasIds && header("id"),
    entity.features.map(({ name }) => header(name)),
    actions.map(name => header(name, "taken")),
    hasRewards && header("reward", "taken"),
  ];
  const rows = things.map(thing =>
    h(
      "tr",
      { class: thing.equals(chosen) ? "selected" : null, onclick: () => select(thing) },
      h("th", { scope: "row", "data-name": "row" }, h("span", null, linkTo(thing, String(thing.row)))),
      hasIds && h("td", { "data-name": "id" }, h("span", null, thing.id ?? "")),
      entity.features.map(({ name }, number) => h("td", { "data-name": name }, featureCell(thing, number))),
      decisionsOf(thing, time).map(decision => h("td", { "data-name": decision.action.name }, decisionCell(decision))),
      hasRewards && h("td", { "data-name": "reward" }, h("span", { title: thing.reward(exact) }, thing.reward())),
    ),
  );
  const paint = node => {
    node.classList.toggle("wrapped", tooWide.get(entity) === innerWidth);
    if (node.offsetWidth <= byId("tables").clientWidth) return;
    tooWide.set(entity, innerWidth);
    node.classList.add("wrapped");
  };
  const parts = [h("thead", null, h("tr", null, head)), h("tbody", null, rows)];
  return block(
    entity.name,
    `× ${grouped(count)}`,
    buttons,
    count > 0 && h("table", { class: "entities", paint }, parts),
  );
}

let lastFollowed = null;

// The selected entity's table turns to its row whenever it moves, and can be paged freely in between.
function turnToSelection() {
  const thing = selected();
  if (thing && thing !== lastFollowed) firstShown.set(`entity ${thing.entity.name}`, thing.row);
  lastFollowed = thing;
}

function renderTables() {
  const time = state.step,
    hasStep = time < episode.shown,
    globals = content.entities.find(entity => entity.global);
  const leaves = (columns, kind) =>
    columns.map((leaf, n) => [
      episode.names[kind][n],
      valuesCell(`${kind} ${n}`, spell => leafValues(leaf, time, spell)),
    ]);
  turnToSelection();
  fill(
    byId("tables"),
    decisionsOf(null, time).map(decisionTable),
    hasStep && pairTable("action", leaves(episode.otherActions, "action"), episode.satOut.at(time) ? "ignored" : ""),
    content.entities.filter(entity => !entity.global).map(entity => entityTable(entity, time)),
    globals && pairTable("global", featurePairs(new Thing(globals, time, 0))),
    pairTable("observation", leaves(episode.observations, "observation")),
    hasStep && episode.teamRewards.map(column => pairTable("team", [["reward", column.text(time)]])),
    pairTable("info", episode.infos[time]),
    hasStep && pairTable("extras", episode.extras[time]),
  );
}
