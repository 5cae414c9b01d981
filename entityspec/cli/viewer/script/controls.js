// The controls and the keys, and drawing the whole page from the state.

const SWITCHES = ["transpose", "flip", "split", "exact"];
const inOrder = [...content.episodes].sort((a, b) => a.number - b.number);
let playTimer = null,
  plotted = null;

const definitions = pairs => pairs.map(([name, text]) => h("div", null, h("dt", null, name), h("dd", null, text)));

function fillMenu(id, options, value) {
  fill(
    byId(id),
    options.map(([each, text]) => h("option", { value: each }, text)),
  );
  byId(id).value = value;
}

function episodeTitle({ number, player, score, length, ending }) {
  const parts = [
    `Episode ${number}`,
    player,
    `return ${format(score)}`,
    counted(length, "step"),
    ending === "incomplete" && "unfinished",
  ];
  return parts.filter(Boolean).join(" · ");
}

function players() {
  const { game } = factsOf(state.episode),
    byName = (a, b) => a.player.localeCompare(b.player, "en", { numeric: true });
  return game ? inOrder.filter(each => each.game === game).sort(byName) : [];
}

const selections = new Map(); // by episode; each view has its own, as one id may mean another entity to another player

// It keeps the moment in the game, which players may have joined at different steps.
function switchPlayer(other) {
  selections.set(state.episode, { entity: state.entity, id: state.id, row: state.row });
  const step = state.step + (factsOf(state.episode).firstStep - other.firstStep || 0),
    isThere = step >= 0 && step <= other.shown;
  const message = isThere ? "" : `This page has no view of ${other.player} at that moment, so this is the nearest.`;
  update({ episode: other.number, step, ...(selections.get(other.number) ?? NO_SELECTION) }, message);
}

function renderControls() {
  const cut = episode.shown < episode.length ? ` The page stops after ${counted(episode.shown, "step")}.` : "";
  const playerButton = each =>
    h(
      "button",
      { "aria-pressed": String(each.number === state.episode), onclick: () => switchPlayer(each) },
      each.player,
    );
  fill(byId("players"), players().map(playerButton));
  for (const id of ["slider", "step"]) Object.assign(byId(id), { max: episode.shown });
  byId("slider").value = state.step;
  if (!byId("step").isBeingTyped) byId("step").value = state.step;
  for (const id of SWITCHES) byId(id).ariaPressed = state[id];
  byId("color").value = state.color;
  byId("length").textContent = `/ ${episode.length}`;
  byId("notice").textContent = notice;
  byId("about").textContent =
    `Episode id ${episode.id}${episode.seed === "null" ? "" : `, seed ${episode.seed}`}.${cut}`;
}

function renderFacts() {
  const time = state.step,
    hasStep = time < episode.shown,
    illegal = hasStep ? illegalCount(time) : 0;
  const ending =
    time < episode.length
      ? "the rest is not included"
      : episode.ending === "incomplete"
        ? "unfinished"
        : episode.ending;
  fill(
    byId("facts"),
    definitions(
      [
        ["step", String(time)],
        ["reward", time ? episode.rewards.text(time - 1) : "–"],
        ["return", format(episode.returns[time])],
        hasStep && !episode.values.isAbsent(time) && ["value", episode.values.text(time)],
        illegal > 0 && ["illegal", String(illegal)],
        !hasStep && ["end", ending],
      ].filter(Boolean),
    ),
  );
}

function renderStage() {
  const pictures = picturesAt(state.step),
    underlays = underlaysAmong(pictures);
  const underlay = underlays.find(({ picture }) => state.grid === null || picture.name === state.grid);
  fillMenu(
    "grid",
    [...underlays.map(({ picture }) => [picture.name, `on ${picture.name}`]), ["", "on no grid"]],
    underlay?.picture.name ?? "",
  );
  byId("grid").hidden = !underlays.length;
  byId("transpose").hidden = !underlay?.isAmbiguous;
  renderPictures(pictures.filter(picture => picture !== underlay?.picture));
  // Where there is nothing to draw, the charts take the stage.
  const home = byId(placed.length || pictures.length ? "over-time" : "views");
  if (byId("series").parentNode !== home) home.append(byId("series"));
  byId("over-time").hidden = home !== byId("over-time");
  fill(byId("legend"), placed.length > 0 && boardLegend(), underlay && pictureLegend(underlay.picture, GROUND_PALETTE));
  if (placed.length) renderBoard(underlay); // last, as the rest decides its size
}

function render() {
  hideTip();
  if (plotted !== `${state.episode} ${state.exact}`) {
    plotted = `${state.episode} ${state.exact}`;
    fillMenu(
      "episode",
      inOrder.map(each => [each.number, episodeTitle(each)]),
      state.episode,
    );
    renderReturns();
  }
  byId("episode").value = state.episode;
  renderControls();
  renderFacts();
  renderDetails();
  renderTables();
  renderSeries();
  renderStage();
}

const move = steps => update({ step: state.step + steps });
const isAtEnd = () => state.step >= factsOf(state.episode).shown;

function setPlaying(isPlaying) {
  clearInterval(playTimer);
  playTimer = isPlaying
    ? setInterval(() => (move(1), isAtEnd() && setPlaying(false)), 1000 / byId("speed").value)
    : null;
  byId("play").textContent = isPlaying ? "Pause" : "Play";
}

function togglePlaying() {
  if (!playTimer && isAtEnd()) update({ step: 0 });
  setPlaying(!playTimer);
}

const nextIn = (list, by) => list.at((list.findIndex(each => each.number === state.episode) + by) % list.length);

const KEYS = {
  " ": togglePlaying,
  arrowleft: event => move(event.shiftKey ? -10 : -1),
  arrowright: event => move(event.shiftKey ? 10 : 1),
  home: () => update({ step: 0 }),
  end: () => update({ step: Infinity }),
  p: () => openEpisode(nextIn(inOrder, -1).number),
  n: () => openEpisode(nextIn(inOrder, 1).number),
  v: () => players().length && switchPlayer(nextIn(players(), 1)),
  escape: () => select(null),
};

// The keys work wherever the focus is, except in the search field. So it is Enter that presses a button.
function onKey(event) {
  const act = KEYS[event.key?.toLowerCase()];
  if (!act || event.altKey || event.ctrlKey || event.metaKey || event.target === byId("find")) return;
  event.preventDefault();
  if (event.type === "keydown") act(event);
}

function listen() {
  const step = byId("step"),
    search = byId("find");
  byId("episode").onchange = event => openEpisode(Number(event.target.value));
  for (const id of ["color", "grid"]) byId(id).onchange = event => update({ [id]: event.target.value });
  for (const id of SWITCHES) byId(id).onclick = () => update({ [id]: !state[id] });
  byId("slider").oninput = event => update({ step: event.target.valueAsNumber });
  step.oninput = () => {
    step.isBeingTyped = true;
    if (step.value) update({ step: Math.trunc(step.valueAsNumber) });
    step.isBeingTyped = false;
  };
  step.onchange = show;
  step.onfocus = () => setPlaying(false);
  search.oninput = () => search.setCustomValidity("");
  search.onkeydown = event => {
    if (event.key !== "Enter") return;
    search.setCustomValidity(find(search.value.trim()));
    if (search.reportValidity()) byId("details").querySelector("button").focus(); // where the keys work again
    event.preventDefault();
  };
  byId("previous").onclick = () => move(-1);
  byId("next").onclick = () => move(1);
  byId("play").onclick = togglePlaying;
  byId("speed").onchange = () => setPlaying(Boolean(playTimer));
  Object.assign(byId("board"), { onclick: clickBoard }, hovering(describeBoard));
  document.onkeydown = document.onkeyup = onKey;
  window.onresize = matchMedia("(prefers-color-scheme: dark)").onchange = show;
  window.onpopstate = () => (setPlaying(false), readAddress());
  window.onbeforeunload = () => void (addressTimer && saveAddress());
}

function start() {
  const { env, name, count, steps, meanReturn } = content;
  const mean = [meanReturn]
    .flat(Infinity)
    .map(each => brief(fromJson(each)))
    .join(", ");
  document.title = `${name} · entityspec`;
  byId("env").textContent = env ?? name;
  byId("name").textContent = env ? name : "";
  byId("included").textContent = content.included;
  fill(
    byId("totals"),
    definitions([
      ["episodes", grouped(count)],
      ["steps", grouped(steps)],
      ["mean return", mean],
    ]),
  );
  fillMenu(
    "color",
    content.colors.map(each => [each, `colour by ${each || "type"}`]),
    state.color,
  );
  byId("board").hidden = byId("flip").hidden = !placed.length;
  byId("color").hidden = !placed.length || content.colors.length < 2;
  byId("find").hidden = content.entities.every(entity => entity.global);
  byId("player-key").hidden = !content.episodes.some(each => each.game);
  listen();
  readAddress();
}

start();
