// The controls and the tables. Data enters the page as text nodes only, never as markup.

const MOST_ROWS = 64;
const byId = id => document.getElementById(id);
let episode, places, timer;

function element(tag, children = [], className = "") {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...[children].flat());
  return node;
}

function showFacts(id, pairs) {
  byId(id).replaceChildren(...pairs.map(([name, text]) => element("div", [element("dt", name), element("dd", text)])));
}

function table(title, note, header, rows, firstAction = Infinity) {
  const cells = (tag, texts) => element("tr", texts.map((text, n) => element(tag, text, n >= firstAction ? "action" : "")));
  const caption = element("caption", [title, element("span", note && ` ${note}`)]);
  const head = header && rows.length ? [element("thead", cells("th", header))] : [];
  return element("table", [caption, ...head, element("tbody", rows.map(row => cells("td", row)))], header ? "" : "pairs");
}

const pairTable = (title, pairs, firstAction) => (pairs.length ? [table(title, "", null, pairs, firstAction)] : []);

// What an action is for one row of its actors, or for the whole env.
function actionText(action, time, row) {
  const [part, index] = episode.step(time), batch = part.declared[content.actions.indexOf(action)];
  const [start, count] = rowsAt(batch, index);
  if (row >= count) return "";
  return action.labels ? action.labels[batch.values.at(start + row)] : batch.values.text(start + row);
}

function entityTables(entity, number, time) {
  const [part, index] = episode.state(time), stored = part.entities[number], [start, count] = rowsAt(stored, index);
  const texts = row => entity.features.map((feature, n) => featureText(feature, stored.columns[n], start + row));
  const names = entity.features.map(feature => feature.name);
  if (entity.global) return pairTable("global", texts(0).map((text, n) => [names[n], text]));
  const ids = stored.ids[part.whichIds.at(index)];
  const actions = time < episode.shown ? content.actions.filter(action => action.actors === entity.name) : [];
  const rows = Array.from({ length: Math.min(count, MOST_ROWS) }, (_, row) => [
    String(row), ...(ids ? [ids[row] ?? ""] : []), ...texts(row), ...actions.map(action => actionText(action, time, row)),
  ]);
  const header = ["", ...(ids ? ["id"] : []), ...names];
  const note = `× ${count.toLocaleString("en")}${count > MOST_ROWS ? `, the first ${MOST_ROWS}` : ""}`;
  return [table(entity.name, note, [...header, ...actions.map(action => action.name)], rows, header.length)];
}

function showTables(time) {
  const [states, state] = episode.state(time), [steps, step] = episode.step(time);
  const leafPairs = (leaves, index) => leaves.map(leaf => [leaf.name, leafText(leaf, index)]);
  const dictAt = ({ distinct, which }, index) => distinct[which.at(index)];
  const globalActions = content.actions.filter(action => steps && action.actors === null);
  const actions = [...globalActions.map(each => [each.name, actionText(each, time, 0)]), ...leafPairs(steps?.actions ?? [], step)];
  const entities = content.entities.map((entity, number) => entityTables(entity, number, time));
  const small = [
    ...pairTable("action", actions, 1),
    ...(content.entities.at(-1)?.global ? entities.pop() : []),
    ...pairTable("info", dictAt(states.infos, state)),
    ...pairTable("extras", steps ? dictAt(steps.extras, step) : []),
  ];
  byId("tables").replaceChildren(
    element("div", small, "row"),
    element("div", [...entities.flat(), ...pairTable("observation", leafPairs(states.observations, state))], "row"),
  );
}

function showStep() {
  const time = byId("step").valueAsNumber, [before, index] = episode.step(time - 1), image = imageLeaf(episode);
  const last = time === episode.length ? episode.ending : "the rest is not included";
  byId("clock").textContent = `${time} / ${episode.length}`;
  showFacts("facts", [
    ["step", String(time)],
    ["reward", before ? before.rewards.text(index) : "–"],
    ["return", format(Number(episode.returns[time].toFixed(12)))],
    ...(time === episode.shown ? [["end", last]] : []),
  ]);
  showTables(time);
  const [part, state] = episode.state(time);
  if (placed.length) drawBoard(byId("board"), episode, time, colorName(), byId("flip").checked);
  else if (image >= 0) drawImage(byId("board"), part.observations[image], state);
  else drawSeries(byId("board"), episode, time);
}

const colorName = () => content.colors[byId("color").selectedIndex];

function redraw() {
  const entries = legendOf(episode, colorName()).map(([shape, color, text]) => {
    const swatch = element("canvas"), { pen } = clear(swatch, 14, 14);
    if (shape === null) line(pen, [[3, 7], [11, 7]], color, 6);
    else mark(pen, shape, 7, 7, 6.5, color);
    return element("span", [swatch, text]);
  });
  byId("legend").replaceChildren(...entries);
  places = drawReturns(byId("returns"), byId("episode").selectedIndex);
  showStep();
}

function showEpisode(position) {
  byId("episode").selectedIndex = position;
  episode = new Episode(content.episodes[position], document.querySelectorAll(".parts")[position].textContent);
  Object.assign(byId("step"), { max: episode.shown, value: 0 });
  const cut = episode.shown < episode.length ? ` The page stops after ${counted(episode.shown, "step")}.` : "";
  byId("about").textContent = `Episode id ${episode.id}${episode.seed === "null" ? "" : `, seed ${episode.seed}`}.${cut}`;
  redraw();
}

function move(steps) {
  byId("step").valueAsNumber += steps;
  showStep();
}

function setPlaying(playing) {
  clearInterval(timer);
  timer = playing ? setInterval(tick, 1000 / byId("speed").value) : null;
  byId("play").textContent = playing ? "Pause" : "Play";
}

function tick() {
  move(1);
  if (byId("step").valueAsNumber === episode.shown) setPlaying(false);
}

function toggle() {
  if (!timer && byId("step").valueAsNumber === episode.shown) move(-episode.shown);
  setPlaying(!timer);
}

function listen() {
  byId("episode").onchange = () => showEpisode(byId("episode").selectedIndex);
  byId("step").oninput = showStep;
  byId("color").onchange = byId("flip").onchange = window.onresize = redraw;
  matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
  byId("play").onclick = toggle;
  byId("speed").onchange = () => setPlaying(Boolean(timer));
  byId("returns").onclick = ({ offsetX, offsetY }) => {
    const distances = places.map(([x, y]) => Math.hypot(x - offsetX, y - offsetY));
    showEpisode(distances.indexOf(Math.min(...distances)));
  };
  document.onkeydown = event => {
    const act = { " ": toggle, ArrowLeft: () => move(-1), ArrowRight: () => move(1) }[event.key];
    if (!act || event.altKey || event.metaKey || event.target.matches("select, [type=checkbox]")) return;
    event.preventDefault();
    act();
  };
}

function start() {
  const { env, name, count, steps, meanReturn, returns, episodes } = content;
  document.title = `${name} · entityspec`;
  byId("env").textContent = env ?? name;
  byId("name").textContent = env ? name : "";
  byId("included").textContent = content.included;
  const bins = returns.width > 1 ? `: the range and mean of every ${returns.width.toLocaleString("en")} episodes` : "";
  byId("returns-title").textContent = `Returns${bins}`;
  showFacts("totals", [["episodes", count.toLocaleString("en")], ["steps", steps.toLocaleString("en")], ["mean return", format(meanReturn)]]);
  const title = each => `Episode ${each.number} · return ${format(each.score)} · ${counted(each.length, "step")}${each.ending === "incomplete" ? " · incomplete" : ""}`;
  byId("episode").append(...episodes.map(each => new Option(title(each), each.number)));
  byId("color").append(...content.colors.map(each => new Option(`by ${each ?? "entity"}`)));
  byId("board-options").hidden = byId("legend").hidden = !placed.length;
  listen();
  showEpisode(episodes.findIndex(each => each.number === content.first));
}

start();
