// Entities, drawn at their positions. Each type has a shape, and its type or a category gives the colour.

const MAX_IN_TIP = 3;
const REACH = 7; // pixels from a small mark within which the pointer is on it

function polygon(corners, size, turn = 0) {
  return (pen, x, y, radius) => {
    for (let corner = 0; corner < corners; corner++) {
      const angle = turn + (2 * Math.PI * corner) / corners;
      pen.lineTo(x + size * radius * Math.sin(angle), y - size * radius * Math.cos(angle));
    }
  };
}

const SHAPES = [
  (pen, x, y, radius) => pen.arc(x, y, radius, 0, 2 * Math.PI),
  (pen, x, y, radius) => pen.roundRect(x - 0.85 * radius, y - 0.85 * radius, 1.7 * radius, 1.7 * radius, radius / 3),
  polygon(4, 1),
  polygon(3, 1),
  polygon(6, 1),
  polygon(3, 1, Math.PI),
];

let board = { marks: [] }; // what was last drawn, for the pointer

function drawShape(pen, entity, x, y, radius, color) {
  pen.beginPath();
  SHAPES[placed.indexOf(entity) % SHAPES.length](pen, x, y, radius);
  pen.fillStyle = color;
  pen.fill();
}

const colorFeature = entity =>
  entity.features.findIndex(each => each.name === state.color && each.count && !each.shape.length);

// For a type without the chosen category: a colour that the category's first labels do not use.
function typeColor(entity) {
  const plain = placed.filter(each => colorFeature(each) < 0);
  const counts = placed.map(each => each.features[colorFeature(each)]?.count ?? 0);
  return colorOf(Math.min(Math.max(...counts), MAX_LEGEND_COLORS) + plain.indexOf(entity));
}

function coordinate(thing, axis) {
  const { number, element } = thing.entity.position[axis];
  return thing.column(number).at(thing.place, element);
}

// For each placed entity, a mark for each row, or null where its position is absent. Those that coincide share out the room.
function layOutMarks(ground) {
  const crowds = new Map(),
    grey = theme("dim");
  const marks = new Map(
    placed.map(entity => {
      const number = colorFeature(entity),
        own = number < 0 && typeColor(entity);
      const crowd = episode.cached(
        ["crowd", entity.index],
        () => extent(range(episode.shown + 1).map(time => episode.count(entity, time)))[1],
      );
      const radius = Math.max(
        1.4,
        ground.cell ? Math.min(0.4 * ground.cell, 26) : Math.min(ground.side / 45, ground.side / 5 / Math.sqrt(crowd)),
      );
      return [
        entity,
        episode.things(entity, state.step).map(thing => {
          const x = ground.x(coordinate(thing, 0)),
            y = ground.y(coordinate(thing, 1));
          if (Number.isNaN(x + y)) return null;
          const category = own ? 0 : thing.column(number).at(thing.place);
          const mark = { thing, x, y, radius, color: own || (Number.isNaN(category) ? grey : colorOf(category)) };
          const key = Math.round(16 * x) * 2 ** 20 + Math.round(16 * y);
          crowds.get(key)?.push(mark) ?? crowds.set(key, [mark]);
          return mark;
        }),
      ];
    }),
  );
  for (const crowd of crowds.values()) if (crowd.length > 1) spreadOut(crowd, ground.cell ?? 3 * crowd[0].radius);
  return marks;
}

function spreadOut(crowd, room) {
  const columns = Math.ceil(Math.sqrt(crowd.length)),
    rows = Math.ceil(crowd.length / columns),
    pitch = (0.96 * room) / columns;
  crowd.forEach((mark, number) => {
    mark.x += ((number % columns) - (columns - 1) / 2) * pitch;
    mark.y += (Math.floor(number / columns) - (rows - 1) / 2) * pitch;
    mark.radius = Math.max(1, Math.min(mark.radius, 0.47 * pitch));
  });
}

// Where the selected entity has been. The line breaks where it was not there.
function drawTrail(pen, ground) {
  const trail = new Path2D();
  let isBroken = true;
  for (const thing of followed().slice(0, state.step + 1)) {
    const point = thing?.entity.position
      ? [ground.x(coordinate(thing, 0)), ground.y(coordinate(thing, 1))]
      : [NaN, NaN];
    isBroken ? trail.moveTo(...point) : trail.lineTo(...point); // both ignore NaN
    isBroken = point.some(Number.isNaN);
  }
  pen.save();
  Object.assign(pen, { strokeStyle: theme("text"), lineWidth: 3, globalAlpha: 0.3 }).stroke(trail);
  pen.restore();
}

const headingOf = entity => entity.features.findIndex(feature => feature.period);

// A pointer for the entity's first angle, which turns from the x axis towards the y axis.
function drawHeading(pen, { thing, x, y, radius }, ground, color) {
  const number = headingOf(thing.entity);
  if (number < 0 || thing.column(number).isAbsent(thing.place)) return;
  const turn = (2 * Math.PI * thing.column(number).at(thing.place)) / thing.entity.features[number].period;
  const onScreen = Math.atan2(ground.unit[1] * Math.sin(turn), ground.unit[0] * Math.cos(turn));
  drawPointer(pen, x, y, radius, onScreen, color);
}

function drawPointer(pen, x, y, radius, angle, color) {
  const at = length => [x + length * Math.cos(angle), y + length * Math.sin(angle)];
  stroke(pen, [at(0.6 * radius), at(1.3 * radius + 3)], color, Math.max(1, Math.min(3, radius / 3)));
}

// It marks the selected entity. A ring would look like a target's.
function drawHalo(pen, { x, y, radius }) {
  pen.save();
  pen.beginPath();
  pen.arc(x, y, 1.15 * radius + 8, 0, 2 * Math.PI);
  Object.assign(pen, { fillStyle: theme("text"), globalAlpha: 0.3 }).fill();
  pen.restore();
}

function renderBoard(underlay) {
  const canvas = byId("board"),
    pen = sizedPen(canvas),
    ground = drawGround(pen, canvas.clientWidth, canvas.clientHeight, underlay);
  const byEntity = layOutMarks(ground),
    markOf = thing => byEntity.get(thing?.entity)?.[thing.row];
  const marks = [...byEntity.values()]
    .sort((a, b) => b.length - a.length)
    .flat()
    .filter(Boolean); // the few lie on the many
  drawTrail(pen, ground);
  if (markOf(selected())) drawHalo(pen, markOf(selected()));
  for (const { thing, x, y, radius, color } of marks) {
    drawShape(pen, thing.entity, x, y, radius, color);
    if (radius < 8 || !(thing.id?.length <= 3)) continue;
    Object.assign(pen, { fillStyle: "#10141b", font: `600 ${Math.min(12, radius)}px system-ui, sans-serif` }).fillText(
      thing.id,
      x,
      y + 1,
    );
  }
  const pointerColor = theme("text");
  for (const mark of marks) drawHeading(pen, mark, ground, pointerColor);
  drawLinks(pen, markOf);
  board = { marks, ground };
}

// The marks under the pointer, the nearest first.
function marksAt(event) {
  const { x, y } = pointer(event),
    distance = mark => Math.hypot(mark.x - x, mark.y - y);
  return board.marks
    .filter(mark => distance(mark) <= Math.max(mark.radius, REACH))
    .sort((a, b) => distance(a) - distance(b));
}

function describeBoard(event) {
  const things = marksAt(event).map(mark => mark.thing),
    { x, y } = pointer(event);
  const texts = things
    .slice(0, MAX_IN_TIP)
    .map(thing =>
      [
        thing.name,
        ...thing.entity.features.flatMap((feature, n) =>
          feature.shape.length > 1 ? [] : [`  ${feature.name}: ${thing.values(n)}`],
        ),
        ...decisionsOf(thing, state.step).map(decision => `  ${decision.action.name} → ${decision.text()}`),
      ].join("\n"),
    );
  const more = things.length > MAX_IN_TIP ? `and ${things.length - MAX_IN_TIP} more` : "";
  return [...texts, more, board.ground.describe(x, y)].filter(Boolean).join("\n");
}

// Another click in the same place takes the next of those that overlap there.
function clickBoard(event) {
  const things = marksAt(event).map(mark => mark.thing);
  select(things[(things.findIndex(thing => thing.equals(selected())) + 1) % things.length]);
}
