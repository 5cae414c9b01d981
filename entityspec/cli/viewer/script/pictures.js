// Arrays of two or more axes, as pictures: cameras, stacked frames and grids.

const MAX_PANELS = 16; // of one array, on one page
const DARK = 32; // an image whose bytes all stay below this holds codes, and is brightened

// The flat pictures in an array of `column.shape`: where each starts, and the strides of its rows, columns and colours.
function panelsOf({ column, feature }) {
  const shape = column.shape.length === 2 ? [...column.shape, 1] : column.shape,
    [a, b, c] = shape.slice(-3);
  const isChannelLast = c === 1 || c === 3 || c < a;
  const [rows, columns, channels, down, across, deep] = isChannelLast ? [a, b, c, b * c, c, 1] : [b, c, a, c, 1, b * c];
  const isOpaque = () => column.data.every((value, i) => Math.floor(i / deep) % 4 !== 3 || value === 255);
  // Four channels are stacked frames, unless the last is an alpha channel.
  const canBeColor =
    feature?.kind !== "category" && (channels === 3 || (channels === 4 && (column.isOpaque ??= isOpaque())));
  const isColor = canBeColor && !state.split,
    planes = isColor ? 1 : channels;
  const panels = range(product(shape.slice(0, -3)) * planes).map(number => ({
    start: Math.floor(number / planes) * a * b * c + (number % planes) * deep,
    rows,
    columns,
    down,
    across,
    colors: isColor ? [0, deep, 2 * deep] : [0],
  }));
  return { panels, canBeColor };
}

// The values that are drawn as black and as white.
function shadesOf(column) {
  const [low, high] = column.range;
  if (column.dtype === "uint8" && high >= DARK) return [0, 255];
  return low <= high ? [Math.min(0, low), low >= 0 && high <= 1 ? 1 : high] : [0, 1];
}

// `picture` has a `column`, the `row` of it to draw, and the `feature` if a spec declares it. NaN stays transparent.
function imageOf({ column, row, feature }, { start, rows, columns, down, across, colors }, palette) {
  const image = new ImageData(columns, rows),
    shade = scale(shadesOf(column), 0, 255),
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
  return `${name}[${y}, ${x}]: ${column.isAbsent(row) ? "absent" : texts.join(", ")}`;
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
  const isPicture = ({ column }) => column.shape?.filter(length => length > 1).length >= 2 && column.width > 0;
  return [...leaves.filter(({ column }) => !column.offsets), ...things.filter(Boolean).flatMap(gridsOf)].filter(
    isPicture,
  );
}

// The labels that occur in a grid of categories, or else the range of its shades.
function pictureLegend({ name, column, feature }, palette) {
  if (feature?.kind !== "category") {
    const [black, white] = shadesOf(column).map(value =>
      brief(value, column.dtype === "bool" ? "uint8" : column.dtype),
    );
    return [h("span", null, `${name}: dark ${black}, bright ${white}`)];
  }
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
  return h("canvas", { role: "img", "aria-label": picture.name, paint, ...hovering(describe) });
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
  byId("split").hidden = !layouts.some(layout => layout.canBeColor);
  fill(
    byId("pictures"),
    pictures.map((picture, number) => {
      const { panels } = layouts[number],
        { numbers, buttons } = paged(`picture ${picture.name}`, panels.length, MAX_PANELS);
      const shape = h("span", null, picture.column.isAbsent(picture.row) ? "absent" : picture.column.shape.join(" × "));
      const caption = h("figcaption", { class: "legend" }, pictureLegend(picture), shape, buttons);
      const shown = numbers.map(each => panels[each]),
        canvases = shown.map(panel => panelCanvas(picture, panel));
      return h("figure", null, h("div", null, canvases), cellReader(picture, shown), caption);
    }),
  );
}
