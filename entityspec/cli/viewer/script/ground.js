// What lies under the entities: the axes, their cells, and a grid.

const MAX_GRID_LINES = 64;
const ROUNDING = 1e-4; // what normalising and decoding may add to a whole number
const GRID_OPACITY = 0.55;

const placed = content.entities.filter(entity => entity.position);

// The declared bounds of one axis, or else what the episode reaches, and whether every position is whole.
function reachOf(axis) {
  let low = Infinity,
    high = -Infinity,
    isWhole = true;
  for (const { position, index } of placed) {
    const { number, element, bounds } = position[axis];
    const column = episode.entities[index].features[number];
    const values = new Float64Array(column.length).map((_, row) => column.at(row, element));
    [low, high] = extent(values, ...extent(bounds, low, high));
    isWhole &&= !values.some(value => Math.abs(value - Math.round(value)) > ROUNDING);
  }
  if (isWhole) [low, high] = [Math.ceil(low - ROUNDING), Math.floor(high + ROUNDING)];
  return low <= high ? { low, high, isWhole } : { low: 0, high: 1, isWhole };
}

const reaches = () => episode.cached("reaches", () => [0, 1].map(reachOf));

// An axis goes from `low` to `high`, and has a line at each of `borders`.
function plainAxis({ low, high, isWhole }) {
  const hasCells = isWhole && high - low < MAX_GRID_LINES,
    margin = hasCells ? 0.5 : (high - low || 1) * 0.03;
  const cells = hasCells ? high - low + 1 : 4;
  [low, high] = [low - margin, high + margin];
  return { low, high, cells, hasCells, borders: range(cells + 1).map(scale([0, cells], low, high)) };
}

// The axis along which a grid has `cells`, the first starting at `from` and the last ending at `to`. It goes on past
// them if the positions do.
function gridAxis(reach, { axis, low, size, isReversed }, cells) {
  // Whole positions would lie on the corners of their cells, so they are drawn in the middles.
  if (reach.isWhole && size === 1 && Number.isInteger(low) && reach.high < low + cells) low -= 0.5;
  const high = low + cells * size,
    plain = plainAxis(reach);
  const [isBelow, isAbove] = [reach.low < low - ROUNDING, reach.high > high + ROUNDING];
  return {
    axis,
    cells,
    from: isReversed ? high : low,
    to: isReversed ? low : high,
    low: isBelow ? plain.low : low,
    high: isAbove ? plain.high : high,
    covers: !isBelow && !isAbove,
    hasCells: plain.hasCells || (reach.isWhole && size === 1 && !Number.isInteger(low)),
    borders: cells <= MAX_GRID_LINES ? range(cells + 1).map(number => low + number * size) : [low, high],
  };
}

// Each channel of each grid that lies under the positions, as the spec says or as was assumed.
function underlaysAmong(pictures) {
  return pictures.flatMap(picture => {
    if (!picture.feature?.ground) return [];
    const { isDeclared, isAmbiguous, axes: given } = picture.feature.ground;
    const axes = given.map((each, number) => {
      const axis = isAmbiguous && state.transpose ? 1 - each.axis : each.axis;
      return gridAxis(reaches()[number], { ...each, axis }, picture.column.shape[axis]);
    });
    const isLikely = isDeclared || axes.every(axis => axis.covers); // or else it may be a mere picture
    return panelsOf(picture).panels.map((panel, number, all) => {
      const name = [picture.name, panel.label].filter(Boolean).join(", ");
      return { name, picture, panel, axes, isLikely, isWhole: all.length === 1 };
    });
  });
}

function assumption({ picture: { name, feature } }) {
  if (feature.ground.isDeclared) return "";
  const [assumed, other] = feature.ground.axes[0].axis ? ["[y, x]", "[x, y]"] : ["[x, y]", "[y, x]"];
  const shown = feature.ground.isAmbiguous && state.transpose ? ` This shows ${other}.` : "";
  return `${name} declares no axes=, so it is assumed to be indexed ${assumed}.${shown}`;
}

function stroke(pen, points, color, width = 1, dashes = []) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  pen.setLineDash(dashes);
  Object.assign(pen, { strokeStyle: color, lineWidth: width }).stroke();
}

// Returns the scales from positions to pixels, the pixels of a unit and of a cell if any, and a text for any pixel.
function drawGround(pen, width, height, underlay) {
  const [across, down] = underlay?.axes ?? reaches().map(plainAxis);
  // One scale for both axes, unless that would leave a sliver.
  const ratio = (across.high - across.low) / (down.high - down.low),
    aspect = ratio <= 8 && ratio >= 1 / 8 ? ratio : width / height;
  const w = Math.min(width, height * aspect) - 2,
    h = w / aspect,
    left = (width - w) / 2,
    top = (height - h) / 2;
  const [x, y] = [[across, left, left + w], state.flip ? [down, top + h, top] : [down, top, top + h]].map(
    ([axis, ...pixels]) => scale([axis.low, axis.high], ...pixels),
  );
  Object.assign(pen, { fillStyle: theme("board") }).fillRect(left, top, w, h);
  if (underlay) drawUnderlay(pen, underlay, x(across.from), y(down.from), x(across.to), y(down.to));
  const lineColor = theme("line"),
    line = (...points) => stroke(pen, points, lineColor);
  for (const at of across.borders.map(x)) line([at, top], [at, top + h]);
  for (const at of down.borders.map(y)) line([left, at], [left + w, at]);
  const describe = (pixelX, pixelY) => {
    if (!underlay) return "";
    const cellOf = ({ from, to, cells }, toPixel, at) =>
      Math.floor((cells * (at - toPixel(from))) / (toPixel(to) - toPixel(from)));
    const cell = [cellOf(down, y, pixelY), cellOf(across, x, pixelX)];
    return cellText(underlay.picture, underlay.panel, ...(across.axis ? cell : cell.reverse()));
  };
  const unit = [w / (across.high - across.low), (state.flip ? -h : h) / (down.high - down.low)];
  const cell = across.hasCells && down.hasCells ? Math.min(...unit.map(Math.abs)) : null;
  return { x, y, unit, side: Math.min(w, h), describe, cell };
}

// The pixels are those of the corner where the grid's array starts, and of the opposite one.
function drawUnderlay(pen, { picture, panel, axes }, fromX, fromY, toX, toY) {
  const image = imageOf(picture, panel, GROUND_PALETTE),
    small = new OffscreenCanvas(image.width, image.height);
  const [width, height] = [toX - fromX, toY - fromY];
  small.getContext("2d").putImageData(image, 0, 0);
  pen.save();
  pen.transform(...(axes[0].axis ? [width, 0, 0, height] : [0, height, width, 0]), fromX, fromY);
  Object.assign(pen, { imageSmoothingEnabled: false, globalAlpha: GRID_OPACITY }).drawImage(small, 0, 0, 1, 1);
  pen.restore();
}
