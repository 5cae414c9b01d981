// The plot of returns. Each dot is one episode, and a return that is not finite has a line of its own.

const DOT_REACH = 12; // pixels
const LANE = 18; // percent of the height, for each of +∞, −∞ and NaN

function layOutDots() {
  const dots = new Map(
    content.plot.dots.map(([number, score, isComplete]) => [number, { number, score: fromJson(score), isComplete }]),
  );
  for (const { number, score, ending } of content.episodes) {
    dots.delete(number); // so that it is drawn on top
    dots.set(number, { number, score, isComplete: ending !== "incomplete", isIncluded: true });
  }
  const scores = [...dots.values()].map(dot => dot.score),
    bounds = extent(scores);
  const above = scores.includes(Infinity) ? [Infinity] : [],
    below = [-Infinity, NaN].filter(score => scores.includes(score));
  const bottom = 100 - LANE * below.length,
    finite = scale(bounds, bottom, LANE * above.length);
  const y = score =>
    Number.isFinite(score)
      ? finite(score)
      : score > 0
        ? 0
        : bottom + LANE * (below.findIndex(each => Object.is(each, score)) + 1);
  const x = scale([0, content.count - 1], 0, 100),
    lane = score => [y(score), String(score)];
  return {
    dots: [...dots.values()].map(dot => ({ ...dot, x: x(dot.number), y: y(dot.score) })),
    ticks: [...above.map(lane), ...ticksOf(bounds, y), ...below.map(lane)],
    mean: content.plot.means.map(([number, score], n) => `${n ? "L" : "M"}${x(number)} ${y(fromJson(score))}`).join(""),
  };
}

const plot = layOutDots();

function dotAt(event) {
  const { x, y, width, height } = pointer(event);
  const distance = dot => Math.hypot((dot.x * width) / 100 - x, (dot.y * height) / 100 - y);
  // A larger dot covers the small ones under it, and the pointer means the one that can be seen.
  const covering = plot.dots.filter(dot => dot.isIncluded && distance(dot) <= 3.5);
  const nearest = (covering.length ? covering : plot.dots).reduce((best, dot) =>
    distance(dot) < distance(best) ? dot : best,
  );
  return distance(nearest) <= DOT_REACH ? nearest : null;
}

const dotText = dot =>
  dot ? `Episode ${dot.number}, return ${exact(dot.score)}${dot.isComplete ? "" : ", unfinished"}` : "";

function clickDot(event) {
  const dot = dotAt(event);
  if (dot?.isIncluded) openEpisode(dot.number);
  fill(byId("dot"), dot && !dot.isIncluded && [`${dotText(dot)}, `, notIncluded(dot.number)]);
}

function renderReturns() {
  const circle = (kind, isComplete, cx, cy) =>
    h("circle", {
      class: isComplete ? kind : `${kind} incomplete`,
      cx,
      cy,
      r: { other: 2, included: 3, current: 5 }[kind],
    });
  const drawn = (dot, kind) => circle(kind, dot.isComplete, `${dot.x}%`, `${dot.y}%`);
  const attributes = {
    "aria-label": "Returns by episode",
    onclick: clickDot,
    ...hovering(event => dotText(dotAt(event))),
  };
  fill(
    byId("returns"),
    chart(
      attributes,
      plot.ticks,
      ["episode 0", grouped(content.count - 1)],
      plot.mean && stretched(100, plot.mean, "mean"),
      plot.dots
        .filter(dot => dot.number !== state.episode)
        .map(dot => drawn(dot, dot.isIncluded ? "included" : "other")),
      drawn(
        plot.dots.find(dot => dot.number === state.episode),
        "current",
      ),
    ),
  );
  const entry = (text, mark) => h("span", null, h("svg", null, mark), text),
    { width } = content.plot;
  fill(
    byId("returns-legend"),
    entry("shown now", circle("current", true, 7, 7)),
    entry("in this page", circle("included", true, 7, 7)),
    content.episodes.length < content.count &&
      entry(
        `not in this page${width > 1 ? `: the best and worst of every ${grouped(width)}` : ""}`,
        circle("other", true, 7, 7),
      ),
    plot.dots.some(dot => !dot.isComplete) && entry("unfinished", circle("included", false, 7, 7)),
    width > 1 && entry("mean", h("path", { class: "mean", d: "M1 7h12" })),
  );
}
