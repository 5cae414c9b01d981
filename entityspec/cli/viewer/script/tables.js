// The tables of one step: each entity's rows with their actions, and the rest as names and values.

const ROWS_ON_A_PAGE = 16;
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

function featureCell(thing, number, spell = format) {
  const referent = thing.entity.features[number].kind === "reference" && thing.referent(number);
  if (referent) return h("span", null, linkTo(referent));
  const className = thing.column(number).isAbsent(thing.place) ? "absent" : null;
  return h("span", { class: className, title: thing.text(number, exact) }, thing.text(number, spell));
}

const featurePairs = (thing, spell) =>
  thing.entity.features.map(({ name }, number) => [name, featureCell(thing, number, spell)]);

function decisionCell(decision) {
  if (decision.fate === "ignored") return h("span", { class: "ignored", title: decision.text(exact) }, "ignored");
  const legal = decision.action.masked && range(decision.action.size).filter(choice => decision.isLegal(choice));
  const labels =
    legal &&
    listed(
      legal.slice(0, MAX_LISTED).map(choice => decision.label(choice)),
      legal.length,
    );
  return h(
    "span",
    { title: decision.text(exact) },
    h("span", { class: decision.fate }, decision.text()),
    legal && h("small", null, `legal: ${labels || "nothing"}`),
  );
}

function entityTable(entity, time) {
  const count = episode.count(entity, time),
    { numbers, buttons } = paged(`entity ${entity.name}`, count, ROWS_ON_A_PAGE);
  const things = numbers.map(row => new Thing(entity, time, row)),
    hasIds = things.some(thing => thing.id !== null),
    chosen = selected();
  const actions = time < episode.shown ? actionsOf(entity).map(number => content.actions[number].name) : [];
  const header = (name, className) => h("th", { scope: "col" }, h("span", { class: className }, name));
  const head = [
    header("row"),
    hasIds && header("id"),
    entity.features.map(({ name }) => header(name)),
    actions.map(name => header(name, "taken")),
  ];
  const rows = things.map(thing =>
    h(
      "tr",
      { class: thing.equals(chosen) ? "selected" : null, onclick: () => select(thing) },
      h("th", { scope: "row", "data-name": "row" }, h("span", null, linkTo(thing, String(thing.row)))),
      hasIds && h("td", { "data-name": "id" }, h("span", null, thing.id ?? "")),
      entity.features.map(({ name }, number) => h("td", { "data-name": name }, featureCell(thing, number))),
      decisionsOf(thing, time).map(decision => h("td", { "data-name": decision.action.name }, decisionCell(decision))),
    ),
  );
  const table = h("table", { class: "entities" }, h("thead", null, h("tr", null, head)), h("tbody", null, rows));
  return block(entity.name, `× ${grouped(count)}`, buttons, count > 0 && h("div", { class: "scroll" }, table));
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
  const leaves = (columns, names) =>
    columns.map((leaf, n) => [names[n], h("span", { title: leafText(leaf, time, exact) }, leafText(leaf, time))]);
  turnToSelection();
  fill(
    byId("tables"),
    decisionsOf(null, time).map(decisionTable),
    hasStep && pairTable("action", leaves(episode.otherActions, episode.names.action)),
    content.entities.filter(entity => !entity.global).map(entity => entityTable(entity, time)),
    globals && pairTable("global", featurePairs(new Thing(globals, time, 0))),
    pairTable("observation", leaves(episode.observations, episode.names.observation)),
    pairTable("info", episode.infos[time]),
    hasStep && pairTable("extras", episode.extras[time]),
  );
}
