// The controls and the keys, and drawing the whole page from the state.

const SWITCHES = ["transpose", "flip", "split", "exact"];
let playTimer = null,
  plotted = null;

const definitions = pairs =>
  pairs.map(([name, text, title]) => h("div", null, h("dt", null, name), h("dd", { title }, text)));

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
  if (!byId("step").isBeingTyped && byId("step").valueAsNumber !== state.step) byId("step").value = state.step;
  for (const id of SWITCHES) byId(id).ariaPressed = state[id];
  byId("color").value = state.color;
  byId("length").textContent = `/ ${episode.length}`;
  fill(byId("notice"), notice);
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
  const number = (name, spelt) => [name, spelt(format), spelt(exact)];
  const { moments, isEstimate } = episode.game ? timeline() : {};
  fill(
    byId("facts"),
    definitions(
      [
        ["step", String(time)],
        moments && !isEstimate && moments.at(-1) !== episode.shown && ["game step", String(moments[time])],
        number("reward", spell => (time ? episode.rewards.text(time - 1, spell) : "–")),
        number("return", spell => spell(episode.returns[time])),
        hasStep && !episode.values.isAbsent(time) && number("value", spell => episode.values.text(time, spell)),
        illegal > 0 && ["illegal", String(illegal)],
        !hasStep && ["end", ending],
      ].filter(Boolean),
    ),
  );
}

function renderStage() {
  const pictures = picturesAt(state.step),
    underlays = underlaysAmong(pictures);
  const underlay = underlays.find(({ name, isLikely }) => (state.grid === null ? isLikely : name === state.grid));
  fillMenu("grid", [...underlays.map(({ name }) => [name, `on ${name}`]), ["", "on no grid"]], underlay?.name ?? "");
  byId("grid").hidden = !underlays.length;
  byId("split").hidden = !pictures.some(picture => panelsOf(picture).canBeColor);
  byId("transpose").hidden = !underlay?.picture.feature.ground.isAmbiguous;
  byId("assumed").textContent = underlay ? assumption(underlay) : "";
  renderPictures(pictures.filter(picture => !(underlay?.isWhole && picture === underlay.picture)));
  // Where there is nothing to draw, the charts take the stage.
  const home = byId(placed.length || pictures.length ? "over-time" : "views");
  if (byId("series").parentNode !== home) home.append(byId("series"));
  byId("over-time").hidden = home !== byId("over-time");
  const groundLegend = underlay && pictureLegend(underlay.picture, underlay.panel.channel, GROUND_PALETTE);
  fill(byId("legend"), placed.length > 0 && boardLegend(), groundLegend);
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
    fill(byId("dot"));
  }
  byId("episode").value = state.episode;
  renderControls();
  renderDetails();
  keepHeight(byId("details"), state.episode, state.entity, state.id, state.row, unfolded.size);
  const renderStep = () => {
    renderFacts();
    renderTables();
    keepHeight(byId("now"), state.episode, unfolded.size);
  };
  byId("over-time").matches(":hover") ? keepInPlace(byId("over-time"), renderStep) : renderStep();
  renderSeries();
  renderStage();
}

// Whatever the reader does to the step pauses playback.
function seek(step) {
  setPlaying(false);
  update({ step });
}

const move = steps => seek(state.step + steps);
const isAtEnd = () => state.step >= factsOf(state.episode).shown;

function setPlaying(isPlaying) {
  clearInterval(playTimer);
  const advance = () => (update({ step: state.step + 1 }), isAtEnd() && setPlaying(false));
  playTimer = isPlaying ? setInterval(advance, 1000 / byId("speed").value) : null;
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
  home: () => seek(0),
  end: () => seek(Infinity),
  p: () => openEpisode(nextIn(inOrder, -1).number),
  n: () => openEpisode(nextIn(inOrder, 1).number),
  v: () => players().length && switchPlayer(nextIn(players(), 1)),
  escape: () => select(null),
};

const CARET_KEYS = ["ArrowLeft", "ArrowRight", "Home", "End"];

// The keys work wherever the focus is, unless a field needs them. So it is Enter that presses a button.
function onKey(event) {
  const act = KEYS[event.key?.toLowerCase()],
    { type } = event.target;
  const isForField = type === "search" || (type === "number" && CARET_KEYS.includes(event.key));
  if (!act || event.altKey || event.ctrlKey || event.metaKey || isForField) return;
  event.preventDefault();
  if (event.type === "keydown") act(event);
}

function listen() {
  const step = byId("step"),
    search = byId("find");
  byId("episode").onchange = event => openEpisode(Number(event.target.value));
  for (const id of ["color", "grid"]) byId(id).onchange = event => update({ [id]: event.target.value });
  for (const id of SWITCHES) byId(id).onclick = () => update({ [id]: !state[id] });
  byId("slider").oninput = event => seek(event.target.valueAsNumber);
  byId("slider").onpointerdown = () => setPlaying(false);
  step.oninput = () => {
    step.isBeingTyped = true;
    if (step.value) seek(Math.trunc(step.valueAsNumber));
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
  // The address lags while steps come quickly. It catches up when a gesture ends, since a reload may follow at once.
  const catchUp = () => void (addressTimer && saveAddress());
  for (const type of ["click", "change", "keyup", "beforeunload"]) window.addEventListener(type, catchUp);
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
