// The plot of returns, and what stands in for the board where nothing has a position.

const PALETTE = ["#4c8dff", "#ff8a3d", "#2fbf8f", "#ee5d8f", "#a67cf5", "#e0b526", "#2db8d6", "#98a84a"];
const MOST_SERIES = 8;

const colorOf = number => PALETTE[number] ?? `hsl(${(number * 137.5) % 360} 62% 56%)`;
const theme = name => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function clear(canvas, width = canvas.clientWidth, height = canvas.clientHeight) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.lineJoin = pen.lineCap = "round";
  return { pen, width, height };
}

function extent(values, low = Infinity, high = -Infinity) {
  for (const value of values) {
    if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return [low, high];
}

function scale([low, high], from, to) {
  return high > low ? value => from + ((value - low) / (high - low)) * (to - from) : () => (from + to) / 2;
}

function line(pen, points, color, width = 1) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  Object.assign(pen, { strokeStyle: color, lineWidth: width }).stroke();
}

function dot(pen, x, y, radius, color) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(pen, { fillStyle: color }).fill();
}

function label(pen, text, x, y, align, color = theme("dim")) {
  Object.assign(pen, { fillStyle: color, textAlign: align, textBaseline: "middle" }).fillText(text, x, y);
}

// Returns where each included episode is drawn, for clicks.
function drawReturns(canvas, current) {
  const { pen, width, height } = clear(canvas), { x: numbers, low, mean, high } = content.returns;
  const range = extent([...low, ...high, ...content.episodes.map(each => each.score)]), left = 46;
  const x = scale([0, content.count - 1], left + 6, width - 8), y = scale(range, height - 22, 8);
  for (const value of range.filter(Number.isFinite)) {
    line(pen, [[left, y(value)], [width, y(value)]], theme("line"));
    label(pen, format(value), left - 6, y(value), "right");
  }
  label(pen, "episode 0", left, height - 6, "left");
  label(pen, (content.count - 1).toLocaleString("en"), width, height - 6, "right");
  const [dim, accent] = [theme("dim"), theme("accent")];
  pen.globalAlpha = content.returns.width > 1 ? 0.12 : 0.45;
  numbers.forEach((number, i) => {
    if (content.returns.width > 1) line(pen, [[x(number), y(low[i])], [x(number), y(high[i])]], dim);
    else dot(pen, x(number), y(mean[i]), 1.8, dim);
  });
  pen.globalAlpha = 1;
  if (content.returns.width > 1) line(pen, numbers.map((number, i) => [x(number), y(mean[i])]), dim);
  const places = content.episodes.map(each => [x(each.number), Number.isFinite(each.score) ? y(each.score) : height - 22]);
  for (const place of places) dot(pen, ...place, 2.6, accent);
  dot(pen, ...places[current], 6.5, theme("card"));
  dot(pen, ...places[current], 5, PALETTE[1]);
  return places;
}

function imageLeaf(episode) {
  return episode.parts[0].observations.findIndex(({ values, offsets }) => {
    const [rows, columns, channels = 1, more] = values?.shape ?? [];
    return values?.dtype === "uint8" && !offsets && rows >= 16 && columns >= 16 && [1, 3, 4].includes(channels) && !more;
  });
}

function drawImage(canvas, { values }, index) {
  const { pen, width, height } = clear(canvas), [rows, columns, channels = 1] = values.shape;
  const image = new ImageData(columns, rows), source = values.data.subarray(index * values.width);
  for (let pixel = 0; pixel < rows * columns; pixel++) {
    for (let c = 0; c < 3; c++) image.data[4 * pixel + c] = source[pixel * channels + (channels > 1 ? c : 0)];
    image.data[4 * pixel + 3] = 255;
  }
  const small = new OffscreenCanvas(columns, rows), zoom = Math.min(width / columns, height / rows);
  small.getContext("2d").putImageData(image, 0, 0);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(small, (width - columns * zoom) / 2, (height - rows * zoom) / 2, columns * zoom, rows * zoom);
}

// The first few numbers of an observation over time, and the return.
function seriesOf(episode) {
  const readers = [];
  const add = (name, column, find) => {
    for (let element = 0; element < Math.min(column.width, MOST_SERIES); element++) {
      readers.push([column.shape.length ? `${name}[${element}]` : name, (part, index) => find(part).at(index, element)]);
    }
  };
  episode.parts[0].observations.forEach((leaf, n) => {
    if (leaf.values && !leaf.offsets) add(leaf.name, leaf.values, part => part.observations[n].values);
  });
  content.entities.forEach((entity, n) => {
    if (!entity.global) return readers.push([`${entity.name} count`, (part, index) => rowsAt(part.entities[n], index)[1]]);
    entity.features.forEach(({ name, labels }, f) => {
      if (!labels) add(name, episode.parts[0].entities[n].columns[f], part => part.entities[n].columns[f]);
    });
  });
  const over = read => episode.returns.map((_, time) => read(...episode.state(time)));
  const series = readers.slice(0, MOST_SERIES - 1).map(([name, read]) => ({ name, values: over(read) }));
  return [...series, { name: "return", values: episode.returns }].map(each => ({ ...each, range: extent(each.values) }));
}

function drawSeries(canvas, episode, time) {
  const { pen, width, height } = clear(canvas), series = (episode.series ??= seriesOf(episode));
  const band = height / series.length, x = scale([0, episode.shown], 10, width - 10);
  series.forEach(({ name, values, range }, n) => {
    const top = n * band, y = scale(range, top + band - 14, top + 24);
    pen.beginPath();
    pen.roundRect(0, top, width, band - 6, 6);
    Object.assign(pen, { fillStyle: theme("board") }).fill();
    line(pen, [[x(time), top + 20], [x(time), top + band - 9]], theme("line"), 2);
    line(pen, values.map((value, t) => [x(t), y(value)]), colorOf(n), 1.75);
    dot(pen, x(time), y(values[time]), 4, colorOf(n));
    label(pen, name, 10, top + 12, "left");
    label(pen, format(values[time]), width - 10, top + 12, "right", theme("text"));
  });
}
