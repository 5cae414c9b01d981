// What the page shows. All of it is in `state`, which the address holds too; the controls only reflect it.

const DEFAULTS = {
  episode: content.episodes[0].number,
  step: 0,
  entity: null,
  id: null,
  row: null,
  color: content.colors[0],
  grid: null,
  flip: content.entities.some(entity => entity.features.some(each => each.ground?.axes[1].isReversed)),
  transpose: false,
  split: false,
  exact: false,
};
const NUMBERS = ["episode", "step", "row"];
const ADDRESS_DELAY = 350; // milliseconds; browsers refuse to change the address many times a second

const state = { ...DEFAULTS };
let episode = null,
  addressTimer = null,
  heldMoment = null, // of a game, while the reader switches between its players
  notice = "";

const factsOf = number => content.episodes.find(each => each.number === number);
const notIncluded = number => ["is not in this page. To watch it: ", h("code", null, content.command.join(number))];

function address() {
  const shown = Object.entries(state).filter(
    ([key, value]) => key === "episode" || key === "step" || value !== DEFAULTS[key],
  );
  return `#${new URLSearchParams(shown)}`;
}

// In a notebook the page has no address, and the history is the notebook's.
const hasAddress = location.protocol !== "about:";

function saveAddress() {
  clearTimeout(addressTimer);
  addressTimer = null;
  if (hasAddress) history.replaceState(null, "", address());
}

function readAddress() {
  clearTimeout(addressTimer);
  addressTimer = null;
  const given = new URLSearchParams(location.hash.slice(1));
  for (const [key, usual] of Object.entries(DEFAULTS)) {
    const text = given.get(key);
    if (text === null) state[key] = usual;
    else if (NUMBERS.includes(key)) state[key] = Math.trunc(Number(text)) || 0;
    else state[key] = typeof usual === "boolean" ? text === "true" : text;
  }
  [heldMoment, notice] = [null, ""];
  if (!factsOf(state.episode)) {
    const exists = state.episode >= 0 && state.episode < content.count;
    notice = [`Episode ${state.episode} `, exists ? notIncluded(state.episode) : "is not in this dataset."];
    Object.assign(state, DEFAULTS);
  }
  if (!content.colors.includes(state.color)) state.color = DEFAULTS.color;
  state.step = Math.max(0, Math.min(state.step, factsOf(state.episode).shown));
  show();
}

// Another episode is a new entry in the history, so Back returns to the step and the selection of this one.
function update(changes, moment = "step" in changes ? null : heldMoment) {
  const isNewEntry = (changes.episode ?? state.episode) !== state.episode;
  if (isNewEntry) saveAddress();
  Object.assign(state, changes);
  state.step = Math.max(0, Math.min(state.step, factsOf(state.episode).shown));
  [heldMoment, notice] = [moment, ""];
  if (isNewEntry && hasAddress) history.pushState(null, "", address());
  else addressTimer ??= setTimeout(saveAddress, ADDRESS_DELAY);
  show();
}

let loading = null;

async function show() {
  if (episode?.number !== state.episode) {
    if (loading === state.episode) return;
    const number = (loading = state.episode);
    byId("main").ariaBusy = true;
    const loaded = await Episode.load(factsOf(number));
    if (loading === number) loading = null;
    if (state.episode !== number) return;
    episode = loaded;
  }
  if (heldMoment !== null) {
    notice = goToMoment(heldMoment);
    saveAddress();
  }
  render();
  byId("main").ariaBusy = false;
}

const NO_SELECTION = { entity: null, id: null, row: null };
const openEpisode = number => number === state.episode || update({ episode: number, step: 0, ...NO_SELECTION });

function select(thing) {
  update(thing ? { entity: thing.entity.name, id: thing.id, row: thing.id === null ? thing.row : null } : NO_SELECTION);
}

// The selected entity at each time, with null where it is not there; or nothing, if none is selected.
function followed() {
  const entity = entityNamed(state.entity);
  return entity && !entity.global ? episode.follow(entity, state.id, state.row ?? 0) : [];
}

const selected = () => followed()[state.step] ?? null;
