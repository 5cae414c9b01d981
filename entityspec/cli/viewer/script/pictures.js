// Arrays of two or more axes, as pictures: cameras, stacked frames and grids.

const MAX_PANELS = 16; // of one array, on one page
const FAINT = 1 / 8; // a picture that uses less of 0..255 or 0..1, as MiniGrid's codes do, is scaled to its own range
const CHANNELS = ["red", "green", "blue", "alpha"];

// The flat pictures in an array of `column.shape`: where each starts, and the strides of its rows, columns and colours.
function panelsOf({ column, feature }) {
  const isMap = column.shape.length === 2 || feature?.ground; // whose first two axes are its rows and columns
  const shape = isMap ? [...column.shape.slice(0, 2), product(column.shape.slice(2))] : column.shape,
    [a, b, c] = shape.slice(-3);
  const isChannelLast = isMap || c === 1 || c === 3 || c < a;
  const [rows, columns, channels, down, across, deep] = isChannelLast ? [a, b, c, b * c, c, 1] : [b, c, a, c, 1, b * c];
  const isOpaque = () => column.data.every((value, i) => Math.floor(i / deep) % 4 !== 3 || value === 255);
  // Four channels are stacked frames, unless the last is an alpha channel.
  const canBeColor =
    feature?.kind !== "category" && (channels === 3 || (channels === 4 && (column.isOpaque ??= isOpaque())));
  const isColor = canBeColor && !state.split,
    planes = isColor ? 1 : channels;
  const frames = shape.slice(0, -3);
  const labelAt = (frame, channel) => [
    product(frames) > 1 && `frame ${indexIn(frames, frame).join(", ")}`,
    planes > 1 && `channel ${channel}${canBeColor ? ` (${CHANNELS[channel]})` : ""}`,
  ];
  const panels = range(product(frames) * planes).map(number => ({
    start: Math.floor(number / planes) * a * b * c + (number % planes) * deep,
    label: labelAt(Math.floor(number / planes), number % planes)
      .filter(Boolean)
      .join(", "),
    channel: planes > 1 ? { number: number % planes, count: planes, deep } : null,
    rows,
    columns,
    down,
    across,
    colors: isColor ? [0, deep, 2 * deep] : [0],
  }));
  return { panels, canBeColor };
}

// The values that are drawn as black and as white, throughout the episode, in one channel or in all.
function shadesOf(column, channel) {
  if (channel && column.dtype === "uint8" && String(shadesOf(column, null)) === "0,255") return [0, 255]; // a camera
  column.shades ??= new Map();
  if (!column.shades.has(channel?.number)) {
    const isShown = (_, i) =>
      (!channel || Math.floor(i / channel.deep) % channel.count === channel.number) &&
      !column.isAbsent(Math.floor(i / column.width));
    const [low, high] = extent(channel || column.absent ? column.data.filter(isShown) : column.data),
      usual = column.dtype === "uint8" ? 255 : 1;
    const isUsual = !(low < 0 || high > usual || (low < high && high - low < FAINT * usual));
    const own = low < high ? [low, high] : [Math.min(0, low), Math.max(0, high)];
    column.shades.set(channel?.number, isUsual ? [0, usual] : own);
  }
  return column.shades.get(channel?.number);
}

function shadesText({ column, feature }, channel) {
  const [black, white] = rangeTexts(shadesOf(column, channel), column.dtype === "bool" ? "uint8" : column.dtype);
  return `dark ${black}, bright ${white}${feature?.isLog ? ", log scale" : ""}`;
}

// `picture` has a `column`, the `row` of it to draw, and the `feature` if a spec declares it. NaN stays transparent.
function imageOf({ column, row, feature }, { start, rows, columns, down, across, colors, channel }, palette) {
  const image = new ImageData(columns, rows),
    shade = scaleOf(feature, shadesOf(column, channel), 0, 255),
    { data } = image;
  const [red, green = red, blue = red] = colors;
  for (let pixel = 0; pixel < rows * columns; pixel++) {
    const element = start + Math.floor(pixel / columns) * down + (pixel % columns) * across,
      value = column.at(row, element);
    if (feature?.kind === "category") {
      const rgb = rgbOf(value, palette);
      data.set([rgb >> 16, (rgb >> 8) & 255, rgb & 255], 4 * pixel);
    } else {
      data[4 * pixel] = shade(value);
      data[4 * pixel + 1] = shade(column.at(row, element + green));
      data[4 * pixel + 2] = shade(column.at(row, element + blue));
    }
    data[4 * pixel + 3] = Number.isNaN(value) || (palette && feature.kind === "category" && !value) ? 0 : 255;
  }
  return image;
}

function cellText({ name, column, row, feature }, panel, y, x) {
  if (!(y >= 0 && y < panel.rows && x >= 0 && x < panel.columns)) return "";
  const values = panel.colors.map(
    color => column.data[row * column.width + panel.start + y * panel.down + x * panel.across + color],
  );
  const texts = values.map(value =>
    feature?.kind === "category" ? labelOf(feature, value) : exact(value, column.dtype),
  );
  return `${name}[${y}, ${x}]${panel.label && `, ${panel.label}`}: ${column.isAbsent(row) ? "absent" : texts.join(", ")}`;
}

function gridsOf(thing) {
  const prefix = thing.entity.global ? "" : `${thing.name} `;
  return thing.entity.features.map((feature, n) => ({
    name: prefix + feature.name,
    feature,
    column: thing.column(n),
    row: thing.place,
  }));
}

// Those of the observation, of the globals and of the selected entity.
function picturesAt(time) {
  const leaves = episode.observations.map((column, n) => ({ name: episode.names.observation[n], column, row: time }));
  const things = [
    ...content.entities.filter(entity => entity.global).map(entity => new Thing(entity, time, 0)),
    selected(),
  ];
  const isPicture = ({ column, feature }) =>
    feature?.ground || (column.shape?.filter(length => length > 1).length >= 2 && column.width > 0);
  return [...leaves.filter(({ column }) => !column.offsets), ...things.filter(Boolean).flatMap(gridsOf)].filter(
    isPicture,
  );
}

// The labels that occur in a grid of categories, or else the range of its shades.
function pictureLegend({ name, column, feature }, channel, palette) {
  if (feature?.kind !== "category") return [h("span", null, `${name}: ${shadesText({ column, feature }, channel)}`)];
  column.seen ??= [...new Set(column.data)].map(Number).sort((a, b) => a - b);
  const square = value =>
    swatch(pen => {
      Object.assign(pen, {
        fillStyle: colorOf(value, palette),
        strokeStyle: theme("dim"),
        globalAlpha: palette ? GRID_OPACITY : 1,
      });
      palette && !value ? pen.strokeRect(0, 0, 14, 14) : pen.fillRect(0, 0, 14, 14);
    });
  return column.seen
    .slice(0, MAX_LEGEND_COLORS)
    .map(value => h("span", null, square(value), `${name} ${labelOf(feature, value)}`));
}

function panelCanvas(picture, panel) {
  const paint = canvas => {
    Object.assign(canvas, { width: panel.columns, height: panel.rows });
    canvas.getContext("2d").putImageData(imageOf(picture, panel), 0, 0);
  };
  const describe = event => {
    const { x, y, width, height } = pointer(event),
      zoom = Math.min(width / panel.columns, height / panel.rows);
    const cell = (at, room, count) => Math.floor((at - room / 2) / zoom + count / 2);
    return cellText(picture, panel, cell(y, height, panel.rows), cell(x, width, panel.columns));
  };
  const shades = panel.channel && picture.feature?.kind !== "category" && shadesText(picture, panel.channel);
  return h(
    "div",
    { class: "panel" },
    h("canvas", { role: "img", "aria-label": picture.name, paint, ...hovering(describe) }),
    [panel.label, shades].map(text => text && h("small", null, text)),
  );
}

const chosenCells = new Map(); // by picture: what its two fields hold

// Fields for a row and a column, so that a cell can be read without a pointer, and watched from step to step.
function cellReader(picture, panels) {
  const cell = chosenCells.get(picture.name) ?? {};
  const field = (axis, count) =>
    h("input", {
      type: "number",
      min: 0,
      max: count - 1,
      placeholder: axis,
      "aria-label": `${picture.name} ${axis}`,
      oninput: event => (chosenCells.set(picture.name, { ...cell, [axis]: event.target.value }), show()),
      paint: input => input === document.activeElement || (input.value = cell[axis] ?? ""),
    });
  const place = [cell.row, cell.column].map(text => (text ? Math.trunc(text) : NaN));
  const texts = panels.map(panel => cellText(picture, panel, ...place)).filter(Boolean);
  const fields = [field("row", panels[0].rows), field("column", panels[0].columns)];
  return h("div", { class: "cell" }, fields, h("output", null, texts.join("; ")));
}

function renderPictures(pictures) {
  const layouts = pictures.map(panelsOf);
  fill(
    byId("pictures"),
    pictures.map((picture, number) => {
      const { panels } = layouts[number],
        { numbers, buttons } = paged(`picture ${picture.name}`, panels.length, MAX_PANELS);
      const shape = h("span", null, picture.column.isAbsent(picture.row) ? "absent" : picture.column.shape.join(" × "));
      const hasOwnShades = panels[0].channel && picture.feature?.kind !== "category";
      const legend = hasOwnShades ? h("span", null, picture.name) : pictureLegend(picture);
      const caption = h("figcaption", { class: "legend" }, legend, shape, buttons);
      const shown = numbers.map(each => panels[each]),
        canvases = shown.map(panel => panelCanvas(picture, panel));
      return h("figure", null, h("div", null, canvases), cellReader(picture, shown), caption);
    }),
  );
}
