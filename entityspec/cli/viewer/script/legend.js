// What the board's shapes, colours and arrows mean.

const MAX_LEGEND_COLORS = 12;

const swatch = draw => h("canvas", { paint: canvas => draw(sizedPen(canvas, 14, 14)) });

// The text and the colour of each label of the chosen category that occurs in the episode, unless there are many.
function colorLabels() {
  const labels = new Map();
  for (const entity of placed.filter(each => colorFeature(each) >= 0)) {
    const number = colorFeature(entity),
      column = episode.entities[entity.index].features[number];
    for (const value of new Set(column.data.filter((_, row) => !column.isAbsent(row)))) {
      const text = `${state.color} ${labelOf(entity.features[number], value)}`;
      if (labels.set(`${value} ${text}`, [text, Number(value)]).size > MAX_LEGEND_COLORS) return [];
    }
  }
  return [...labels.values()].sort((a, b) => a[1] - b[1]);
}

function boardLegend() {
  const entry = (text, draw) => h("span", null, swatch(draw), text),
    styles = linkStyles();
  const arrow = style => pen => drawArrow(pen, { x: 0, y: 7, radius: 0 }, { x: 14, y: 7, radius: 0 }, style);
  const ring = style => pen => drawRing(pen, { x: 7, y: 7, radius: 2.5 }, style);
  const selects = content.actions.filter(action => action.targets.length),
    referrers = content.entities.filter(entity => referencesOf(entity).length);
  const shape = entity => pen =>
    drawShape(pen, entity, 7, 7, 6.5, colorFeature(entity) < 0 ? typeColor(entity) : theme("dim"));
  return [
    placed.map(entity => entry(entity.name, shape(entity))),
    episode.cached(["labels", state.color], colorLabels).map(([text, value]) =>
      entry(text, pen =>
        stroke(
          pen,
          [
            [3, 7],
            [11, 7],
          ],
          colorOf(value),
          6,
        ),
      ),
    ),
    [...new Set(placed.flatMap(entity => entity.features[headingOf(entity)]?.name ?? []))].map(name =>
      entry(name, pen => drawPointer(pen, 0, 7, 6, 0, theme("text"))),
    ),
    selects.some(action => action.actors.length) && entry("target", arrow(styles.taken)),
    selects.filter(action => !action.actors.length).map(({ name }) => entry(`target of ${name}`, ring(styles.taken))),
    referrers.some(entity => !entity.global || entity.position) && entry("reference", arrow(styles.reference)),
    referrers.some(entity => entity.global && !entity.position) && entry("global reference", ring(styles.reference)),
    range(content.actions.length).some(canBeIllegal) &&
      entry("illegal", pen => drawCross(pen, 7, 7, styles.illegal.color)),
  ];
}
