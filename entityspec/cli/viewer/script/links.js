// Arrows on the board: from an actor to its target, and from an entity to what it refers to.

function drawRing(pen, { x, y, radius }, { color, width, dashes }) {
  pen.beginPath();
  pen.arc(x, y, 1.15 * radius + 3, 0, 2 * Math.PI);
  pen.setLineDash(dashes ?? []);
  Object.assign(pen, { strokeStyle: color, lineWidth: width }).stroke();
}

// Without a start, or from an entity to itself, it is a ring round the target.
function drawArrow(pen, from, to, style) {
  if (!from || from === to) return drawRing(pen, to, style);
  const angle = Math.atan2(to.y - from.y, to.x - from.x);
  const along = ([x, y], length, turn = 0) => [
    x + length * Math.cos(angle + turn),
    y + length * Math.sin(angle + turn),
  ];
  const tip = along([to.x, to.y], -0.6 * to.radius - 1);
  stroke(pen, [along([from.x, from.y], 0.6 * from.radius), tip], style.color, style.width, style.dashes);
  stroke(pen, [along(tip, -7, 0.5), tip, along(tip, -7, -0.5)], style.color, style.width);
}

function drawCross(pen, x, y, color) {
  for (const [width, each] of [
    [5, theme("card")],
    [2, color],
  ]) {
    for (const slope of [4, -4])
      stroke(
        pen,
        [
          [x - 4, y - slope],
          [x + 4, y + slope],
        ],
        each,
        width,
      );
  }
}

const linkStyles = () => ({
  taken: { color: theme("text"), width: 1.75 },
  illegal: { color: theme("bad"), width: 1.5, dashes: [3, 5] },
  reference: { color: theme("dim"), width: 1 },
});

const referencesOf = entity =>
  range(entity.features.length).filter(number => entity.features[number].kind === "reference");
const canBeIllegal = number => Boolean(episode.actions[number].legal);

function drawLinks(pen, markOf) {
  const styles = linkStyles(),
    link = (from, to, style) => markOf(to) && drawArrow(pen, markOf(from), markOf(to), style);
  for (const entity of content.entities) {
    const references = referencesOf(entity),
      hasChoices = actionsOf(entity.global ? null : entity).some(canBeIllegal);
    for (const thing of references.length ? episode.things(entity, state.step) : []) {
      const ends = references.map(number => thing.referent(number));
      if (!entity.position && !entity.global && ends.length === 2)
        markOf(ends[0]) && link(...ends, styles.reference); // an edge
      else if (markOf(thing) || entity.global) ends.forEach(end => link(thing, end, styles.reference));
    }
    for (const thing of hasChoices && entity.position ? episode.things(entity, state.step) : []) {
      const mark = markOf(thing);
      for (const decision of mark ? decisionsOf(thing, state.step) : []) {
        if (decision.fate !== "ignored") link(thing, decision.target(), styles[decision.fate]);
        if (decision.fate === "illegal")
          drawCross(pen, mark.x + mark.radius * 0.8, mark.y - mark.radius * 0.8, styles.illegal.color);
      }
    }
  }
  for (const each of decisionsOf(null, state.step))
    if (each.fate !== "ignored") link(null, each.target(), styles[each.fate]);
}
