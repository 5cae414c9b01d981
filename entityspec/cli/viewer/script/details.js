// The selected entity: its exact values, and each of its choices with its legality and probability.

const CHOICES_ON_A_PAGE = 12;
const BAR = 60; // pixels for a probability of 1

function choiceRow(decision, choice) {
  const target = decision.target(choice),
    probability = decision.probability(choice),
    isChosen = choice === decision.value;
  const className = isChosen ? decision.fate : decision.isLegal(choice) ? null : "masked";
  const verdict = [
    isChosen && "chosen",
    decision.columns.legal && (decision.isLegal(choice) ? "legal" : "illegal"),
  ].filter(Boolean);
  const bar = h("span", { class: "bar", style: `width: ${BAR * Math.max(0, Math.min(1, probability || 0))}px` });
  return h(
    "tr",
    { class: isChosen ? "selected" : null },
    h("td", { class: className }, target ? linkTo(target) : decision.label(choice)),
    h("td", { class: className }, verdict.join(", ")),
    probability !== null && h("td", { title: decision.chance(choice, exact) }, bar, decision.chance(choice)),
  );
}

function decisionTable(decision) {
  const { action, actor, value, fate } = decision,
    choices = decision.choices();
  const key = `action ${action.name} ${actor?.entity.name}`;
  if (!action.size && fate !== "ignored") {
    const values = spell => decision.columns.values.values(decision.place, spell);
    if (values().isCut) return block(action.name, "", null, h("div", { class: fate }, valuesCell(key, values, exact)));
  }
  const note = h("span", { class: fate, title: decision.text(exact) }, decision.text(action.size ? format : exact));
  if (choices.length > CHOICES_ON_A_PAGE) {
    // then the first page has what matters most
    const rank = choice =>
      choice === value ? Infinity : (decision.probability(choice) || 0) + decision.isLegal(choice) * 1e-30;
    choices.sort((a, b) => rank(b) - rank(a));
  }
  const { numbers, buttons } = paged(key, choices.length, CHOICES_ON_A_PAGE);
  const hasMoreToSay = action.size > 0 && (decision.columns.legal || decision.probability(0) !== null);
  const table = h(
    "table",
    { class: "pairs" },
    h(
      "tbody",
      null,
      numbers.map(number => choiceRow(decision, choices[number])),
    ),
  );
  return block([action.name, " ", note], "", hasMoreToSay && buttons, hasMoreToSay && table);
}

// What points at the entity in this step: references, and the choices of actors.
function pointersAt(thing) {
  const pairs = [];
  const add = (name, entity, pointsAt) => {
    const sources = episode.things(entity, thing.time).filter(source => thing.equals(pointsAt(source)));
    const links = sources.slice(0, MAX_LISTED).map((source, number) => [number > 0 && ", ", linkTo(source)]);
    if (sources.length) pairs.push([name, [links, listed([], sources.length - links.length)]]);
  };
  const targetOf = decision => (decision.fate === "taken" ? decision.target() : null);
  for (const entity of content.entities.filter(each => !each.global)) {
    for (const number of referencesOf(entity)) {
      add(`${entity.features[number].name} of`, entity, source => source.referent(number));
    }
    for (const number of thing.time < episode.shown ? actionsOf(entity) : []) {
      const { name, targets } = content.actions[number];
      if (targets.length) add(`${name} by`, entity, source => targetOf(new Decision(number, thing.time, source)));
    }
  }
  return pairs;
}

function renderDetails() {
  const trail = followed(),
    thing = selected();
  if (!trail.length) return fill(byId("details"));
  const name = state.id === null ? `${state.entity}[${state.row ?? 0}]` : `${state.entity}#${state.id}`;
  const [first, last] = [trail.findIndex(Boolean), trail.findLastIndex(Boolean)];
  const goTo = step => h("button", { class: "link", onclick: () => seek(step) }, String(step));
  const seen =
    first < 0
      ? "It is nowhere in this episode."
      : ["It is first seen at step ", goTo(first), ", and last at ", goTo(last), "."];
  const caveat = state.id === null && " It has no id, so this follows its row, which may pass to another entity.";
  const earned = thing?.reward() ? [["reward", thing.reward(exact)]] : [];
  const close = h("button", { "aria-label": "Unselect", onclick: () => select(null) }, "✕");
  fill(
    byId("details"),
    block(name, thing ? `row ${thing.row}` : "is not there at this step", close, h("p", null, seen, caveat)),
    thing &&
      h(
        "div",
        { class: "row" },
        pairTable("values", [...featurePairs(thing, exact), ...earned, ...pointersAt(thing)]),
        decisionsOf(thing, state.step).map(decisionTable),
      ),
  );
}

// The entities that a text names, where `fold` says which texts count as the same.
function named(text, fold) {
  return content.entities
    .filter(entity => !entity.global)
    .flatMap(entity => {
      const rest = fold(text).startsWith(fold(entity.name)) ? fold(text).slice(fold(entity.name).length) : "";
      const row = rest.match(/^ *\[(\d+)\]$/)?.[1];
      if (row) return [Thing.at(entity, state.step, Number(row))];
      const wanted = [fold(text), rest.match(/^(?: *#| +)(.*)/s)?.[1], fold(text).match(/^#(.*)/s)?.[1]];
      const trails = episode.names.ids[entity.index]
        .filter(id => wanted.includes(fold(id)))
        .map(id => episode.follow(entity, id, 0));
      return trails.map(trail => trail[state.step] ?? trail.find(Boolean));
    })
    .filter(Boolean);
}

// Takes "unit#7", "unit[3]", or an id alone, in any case. An id that is not there now is found at its first step.
function find(text) {
  const exactly = named(text, each => each),
    found = exactly.length ? exactly : named(text, each => each.toLowerCase());
  if (found.length !== 1)
    return found.length ? `That could be ${found.map(thing => thing.name).join(" or ")}.` : "No entity has that name.";
  if (found[0].time !== state.step) seek(found[0].time);
  select(found[0]);
  return "";
}
