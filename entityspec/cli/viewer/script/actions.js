// What each actor chose, what it could have chosen, and how likely the policy held each choice.

const FATES = ["taken", "illegal", "ignored"]; // in the order of columns.py

class Decision {
  // `actor` is null for an action of the whole env.
  constructor(number, time, actor) {
    const action = content.actions[number],
      columns = episode.actions[number];
    let row = actor?.row ?? 0; // among the action's actors, whose types come one after the other
    for (const name of action.actors.slice(0, Math.max(0, action.actors.indexOf(actor?.entity.name)))) {
      row += episode.count(entityNamed(name), time);
    }
    const place = columns.values.first(time) + row;
    Object.assign(this, { action, columns, time, actor, row, place });
    this.fate = episode.satOut.at(time) ? "ignored" : FATES[columns.fates?.at(place) ?? 0];
    this.value = this.fate === "ignored" ? null : columns.values.at(place);
  }

  isLegal(choice) {
    const { legal } = this.columns;
    return !legal || Boolean((legal.at(this.action.masked ? this.place : this.time, choice >> 3) >> (choice & 7)) & 1);
  }

  // Null where none was recorded.
  probability(choice) {
    const table = this.columns.probabilities;
    return table?.count(this.time) ? table.at(table.first(this.time) + this.row, choice) : null;
  }

  chance(choice, spell = format) {
    const probability = this.probability(choice);
    return probability === null ? "" : percent(probability, this.columns.probabilities.dtype, spell);
  }

  // The entity that a choice selects, or null.
  target(choice = this.value) {
    if (!this.action.targets.length || choice === null || choice === this.action.none) return null;
    const [entity, row] = targetRow(this.action.targets, choice);
    return Thing.at(entity, this.time, row);
  }

  label(choice = this.value, spell = format) {
    if (!this.action.size) return this.columns.values.text(this.place, spell);
    if (this.action.labels) return this.action.labels[choice];
    if (choice === this.action.none) return "no target";
    const [entity, row] = targetRow(this.action.targets, choice);
    return this.target(choice)?.name ?? `${entity.name}[${row}], which is not there`;
  }

  // Every choice but the empty slots of a `Select`, unless the policy took or weighed one.
  choices() {
    const exists = choice => this.action.labels || choice === this.action.none || this.target(choice);
    return range(this.action.size).filter(
      choice => choice === this.value || this.probability(choice) || exists(choice),
    );
  }

  text(spell = format) {
    if (this.fate === "ignored") return "ignored";
    const notes = [this.chance(this.value, spell), this.fate === "taken" ? "" : this.fate].filter(Boolean);
    return this.label(this.value, spell) + (notes.length ? ` (${notes.join(", ")})` : "");
  }
}

// The numbers of the actions that an entity takes; or, for null, that the whole env takes.
function actionsOf(entity) {
  const takes = ({ actors }) => (entity ? actors.includes(entity.name) : !actors.length);
  return range(content.actions.length).filter(number => takes(content.actions[number]));
}

// No action is taken from the last state.
function decisionsOf(actor, time) {
  return time < episode.shown ? actionsOf(actor?.entity).map(number => new Decision(number, time, actor)) : [];
}

function illegalCount(time) {
  const count = ({ fates }) =>
    fates?.data.subarray(fates.first(time), fates.first(time + 1)).filter(fate => FATES[fate] === "illegal").length ??
    0;
  return episode.actions.reduce((total, columns) => total + count(columns), 0);
}
