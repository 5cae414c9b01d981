// Numbers over the steps of an episode. A click on a chart goes to that step.

const CHARTS_ON_A_PAGE = 8;
const MAX_SERIES_WIDTH = 1024; // the elements of a larger array get no charts

// A series can `read` a number at each time that it `has` one.
function seriesOfColumn(name, column, rowAt, feature = null) {
  const isPicture = column.shape.length > 1 && column.width > 64;
  return range(isPicture || column.width > MAX_SERIES_WIDTH ? 0 : column.width).map(element => ({
    name: column.shape.length ? `${name}[${element}]` : name,
    dtype: column.dtype === "bool" ? "uint8" : column.dtype,
    feature,
    read: time => column.at(rowAt(time), element),
    has: time => rowAt(time) !== undefined && !column.isAbsent(rowAt(time)),
  }));
}

function seriesOfFeatures(entity, prefix, rowAt) {
  const columns = episode.entities[entity.index].features;
  return entity.features.flatMap((feature, n) =>
    feature.kind === "number" ? seriesOfColumn(prefix + feature.name, columns[n], rowAt, feature) : [],
  );
}

function allSeries() {
  const ofStep = time => (time < episode.shown ? time : undefined),
    trail = followed(),
    thing = trail.find(Boolean);
  const series = [
    { name: "return", read: time => episode.returns[time] },
    {
      name: "reward",
      dtype: episode.rewards.width > 1 ? "" : episode.rewards.dtype,
      read: time => episode.totalRewards[time - 1],
      has: time => time > 0,
    },
  ];
  if (episode.values.absent?.data.includes(0) ?? episode.shown)
    series.push(...seriesOfColumn("value", episode.values, ofStep));
  if (range(episode.shown).some(illegalCount)) {
    series.push({ name: "illegal choices", read: illegalCount, has: time => time < episode.shown });
  }
  if (thing) series.push(...seriesOfFeatures(thing.entity, `${thing.name} `, time => trail[time]?.place));
  episode.observations.forEach((leaf, number) => {
    if (leaf.shape && !leaf.offsets)
      series.push(...seriesOfColumn(episode.names.observation[number], leaf, time => time));
  });
  for (const entity of content.entities) {
    if (entity.global) series.push(...seriesOfFeatures(entity, "", time => time));
    else series.push({ name: `${entity.name} count`, read: time => episode.count(entity, time) });
  }
  return series.map(each => ({ has: () => true, ...each }));
}

// The line breaks at a value that is missing or not finite. A value with no neighbour is a dot.
function curveOf({ read, has, dtype, feature }) {
  const values = range(episode.shown + 1).map(time => (has(time) ? read(time) : NaN));
  const bounds = extent(values),
    y = scaleOf(feature, bounds, 100, 0),
    isDrawn = time => Number.isFinite(values[time]);
  const point = time => `${time} ${y(values[time]).toFixed(2)}`,
    times = range(values.length).filter(isDrawn);
  return {
    line: times.map(time => (isDrawn(time - 1) ? "L" : "M") + point(time)).join(""),
    dots: times
      .filter(time => !isDrawn(time - 1) && !isDrawn(time + 1))
      .map(time => `M${point(time)}h0`)
      .join(""),
    ticks: ticksOf(bounds, y, dtype),
  };
}

function ticksOf(bounds, y, dtype) {
  const ends = [...new Set(bounds.filter(Number.isFinite))];
  return rangeTexts(ends, dtype).map((text, end) => [y(ends[end]), text]);
}

// The parts of a chart. `ticks` are [percent from the top, text].
function chart(attributes, ticks, xLabels, ...marks) {
  const margin = h("rect", { width: "100%", height: "100%" }); // its wide, unseen outline takes clicks at the edges
  return [
    h(
      "div",
      { class: "y-axis", style: `width: ${Math.max(0, ...ticks.map(([, text]) => text.length))}ch` },
      ticks.map(([y, text]) => h("span", { style: `top: ${y}%` }, text)),
    ),
    h(
      "svg",
      { role: "img", ...attributes },
      margin,
      ticks.map(([y]) => h("line", { x2: "100%", y1: `${y}%`, y2: `${y}%` })),
      marks,
    ),
    h(
      "div",
      { class: "x-axis" },
      xLabels.map(text => h("span", null, text)),
    ),
  ];
}

// A path in units of x across, and percent down, stretched to the chart's size.
const stretched = (width, d, className) =>
  h("svg", { viewBox: `0 0 ${width || 1} 100`, preserveAspectRatio: "none" }, h("path", { d, class: className }));

function seriesChart(series) {
  const { line, dots, ticks } = (series.curve ??= curveOf(series)),
    cursor = `${(100 * state.step) / (episode.shown || 1)}%`;
  const text = (time, spell) => (series.has(time) ? spell(series.read(time), series.dtype) : "–");
  const timeAt = event =>
    Math.max(0, Math.min(episode.shown, Math.round((pointer(event).x / pointer(event).width) * episode.shown)));
  const attributes = {
    "aria-label": `${series.name} over the steps`,
    onclick: event => seek(timeAt(event)),
    ...hovering(event => `step ${timeAt(event)}: ${text(timeAt(event), exact)}`),
  };
  const parts = chart(
    attributes,
    ticks,
    ["step 0", grouped(episode.shown)],
    stretched(episode.shown, line, "curve"),
    dots && stretched(episode.shown, dots, "dots"),
    h("line", { class: "cursor", x1: cursor, x2: cursor, y2: "100%" }),
  );
  const now = h("span", { title: text(state.step, exact) }, text(state.step, format));
  const heading = h("h3", null, series.name, series.feature?.isLog && h("small", null, " log scale"));
  const title = h("div", { class: "controls" }, heading, now);
  return h("div", { class: "series" }, title, h("div", { class: "chart" }, parts));
}

function renderSeries() {
  const series = episode.cached(["series", state.entity, state.id, state.row], allSeries);
  const { numbers, buttons } = paged("series", series.length, CHARTS_ON_A_PAGE);
  const pager = buttons && h("div", { class: "controls" }, h("small", null, counted(series.length, "chart")), buttons);
  fill(
    byId("series"),
    pager,
    numbers.map(number => seriesChart(series[number])),
  );
}
