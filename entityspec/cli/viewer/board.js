// Entities, drawn at their positions. Each type has a shape, and a category gives the colour.

const MOST_GRID_LINES = 64, MOST_LEGEND_COLORS = 12;
const ROUNDING = 1e-4; // what normalising and decoding may add to a whole number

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
  (pen, x, y, radius) => pen.roundRect(x - 0.8 * radius, y - 0.8 * radius, 1.6 * radius, 1.6 * radius, radius / 3),
  polygon(4, 0.85),
  polygon(3, 1),
  polygon(6, 0.95),
  polygon(3, 1, Math.PI),
];

function mark(pen, shape, x, y, radius, color) {
  pen.beginPath();
  SHAPES[shape % SHAPES.length](pen, x, y, radius);
  Object.assign(pen, { fillStyle: color }).fill();
}

const placed = content.entities.map((entity, index) => ({ ...entity, index })).filter(entity => entity.position);

// The declared bounds of one axis, or else what the episode reaches. It has cells if every position is whole.
function axisOf(episode, axis) {
  let low = Infinity, high = -Infinity, whole = true;
  for (const { features, position, index } of placed) {
    const [number, element] = position[axis], feature = features[number];
    [low, high] = extent([feature.low, feature.high], low, high);
    for (const part of episode.parts) {
      const column = part.entities[index].columns[number];
      const values = Array.from({ length: column.data.length / column.width }, (_, row) => column.at(row, element));
      [low, high] = extent(values, low, high);
      whole &&= values.every(value => Math.abs(value - Math.round(value)) < ROUNDING);
    }
  }
  if (whole) [low, high] = [Math.ceil(low - ROUNDING), Math.floor(high + ROUNDING)];
  if (low > high) [low, high] = [0, 1];
  const cells = whole && high - low < MOST_GRID_LINES, margin = cells ? 0.5 : (high - low || 1) * 0.03;
  return { low: low - margin, high: high + margin, span: high - low + 2 * margin, cells };
}

// Entities without the chosen category get colours that its first labels do not use.
function coloring(entity, name) {
  const number = entity.features.findIndex(each => each.name === name && (each.labels || each.start));
  if (number >= 0) return { number, color: (columns, row) => colorOf(columns[number].at(row)) };
  const others = placed.filter(each => !each.features.some(feature => feature.name === name));
  const own = colorOf(others.length === placed.length ? placed.indexOf(entity) : 2 + others.indexOf(entity));
  return { number, color: () => own };
}

function drawGround(pen, width, height, [across, down], yUp) {
  // One scale for both axes, unless that would leave a sliver.
  const ratio = across.span / down.span, aspect = ratio > 8 || ratio < 1 / 8 ? width / height : ratio;
  const w = Math.min(width, height * aspect) - 2, h = w / aspect, left = (width - w) / 2, top = (height - h) / 2;
  const x = scale([across.low, across.high], left, left + w);
  const y = scale([down.low, down.high], ...(yUp ? [top + h, top] : [top, top + h]));
  pen.beginPath();
  pen.roundRect(left, top, w, h, 8);
  Object.assign(pen, { fillStyle: theme("board"), strokeStyle: theme("line") }).fill();
  pen.stroke();
  const [columns, rows] = [across, down].map(axis => (axis.cells ? axis.span : 4));
  for (let n = 1; n < columns; n++) line(pen, [top, top + h].map(end => [left + (w * n) / columns, end]), theme("line"));
  for (let n = 1; n < rows; n++) line(pen, [left, left + w].map(end => [end, top + (h * n) / rows]), theme("line"));
  return { x, y, cell: across.cells && down.cells ? Math.min(w / columns, h / rows) : null, side: Math.min(w, h) };
}

function drawBoard(canvas, episode, time, colorName, yUp) {
  const { pen, width, height } = clear(canvas), [part, index] = episode.state(time);
  const { x, y, cell, side } = drawGround(pen, width, height, (episode.axes ??= [0, 1].map(n => axisOf(episode, n))), yUp);
  const place = (entity, row) => {
    const [across, down] = entity.position.map(([n, element]) => part.entities[entity.index].columns[n].at(row, element));
    return [x(across), y(down)];
  };
  drawTargets(pen, episode, time, place);
  const count = entity => rowsAt(part.entities[entity.index], index)[1];
  for (const entity of [...placed].sort((a, b) => count(b) - count(a))) { // the few lie on top of the many
    const rows = part.entities[entity.index], [start] = rowsAt(rows, index), { color } = coloring(entity, colorName);
    const crowd = rowsAt(episode.parts[0].entities[entity.index], 0)[1];
    const radius = cell ? Math.min(0.4 * cell, 26) : Math.max(1.4, Math.min(side / 45, side / 5 / Math.sqrt(crowd)));
    for (let row = start; row < start + count(entity); row++) {
      mark(pen, placed.indexOf(entity), ...place(entity, row), radius, color(rows.columns, row));
    }
  }
}

// A dashed line from each actor to the target that it selects.
function drawTargets(pen, episode, time, place) {
  const [part, index] = episode.state(time), [steps, step] = episode.step(time);
  const named = name => placed.find(entity => entity.name === name);
  const placeRow = (entity, row) => place(entity, rowsAt(part.entities[entity.index], index)[0] + row);
  pen.setLineDash([4, 5]);
  content.actions.forEach(({ actors, targets, none }, n) => {
    if (!steps || !targets.length || !named(actors)) return;
    const [start, count] = rowsAt(steps.declared[n], step);
    for (let row = 0; row < count; row++) {
      const value = steps.declared[n].values.at(start + row), [name, first] = targets.findLast(each => each[1] <= value);
      if (value === none || !named(name) || value - first >= rowsAt(part.entities[named(name).index], index)[1]) continue;
      line(pen, [placeRow(named(actors), row), placeRow(named(name), value - first)], theme("text"), 1.5);
    }
  });
  pen.setLineDash([]);
}

// As [shape, colour, text]: the types, and then the labels that occur in the episode.
function legendOf(episode, colorName) {
  const types = [], labels = new Map();
  placed.forEach((entity, shape) => {
    const { number, color } = coloring(entity, colorName);
    types.push([shape, number < 0 ? color() : theme("dim"), entity.name]);
    for (const part of number < 0 ? [] : episode.parts) {
      const { columns } = part.entities[entity.index], seen = new Set();
      columns[number].data.some((value, row) => {
        if (seen.has(value)) return false;
        const text = `${colorName} ${featureText(entity.features[number], columns[number], row)}`;
        labels.set(`${text} ${value}`, [null, color(columns, row), text]);
        return seen.add(value).size > MOST_LEGEND_COLORS;
      });
    }
  });
  const colors = [...labels.values()].sort((a, b) => a[2].localeCompare(b[2], "en", { numeric: true }));
  return [...types, ...(colors.length > MOST_LEGEND_COLORS ? [] : colors)];
}
