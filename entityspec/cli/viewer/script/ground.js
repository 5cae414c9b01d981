// What lies under the entities: the axes, their cells, and a grid of the same size.

const MAX_GRID_LINES = 64;
const ROUNDING = 1e-4; // what normalising and decoding may add to a whole number
const GRID_OPACITY = 0.55;

const placed = content.entities.filter(entity => entity.position);

// The declared bounds of one axis, or else what the episode reaches, and whether every position is whole.
function reachOf(axis) {
  let low = Infinity,
    high = -Infinity,
    isWhole = true,
    isDeclared = false;
  for (const { position, index } of placed) {
    const { number, element, bounds } = position[axis];
    const column = episode.entities[index].features[number];
    const values = new Float64Array(column.length).map((_, row) => column.at(row, element));
    [low, high] = extent(values, ...extent(bounds, low, high));
    isWhole &&= !values.some(value => Math.abs(value - Math.round(value)) > ROUNDING);
    isDeclared ||= bounds.length === 2;
  }
  if (isWhole) [low, high] = [Math.ceil(low - ROUNDING), Math.floor(high + ROUNDING)];
  return low <= high ? { low, high, isWhole, isDeclared } : { low: 0, high: 1, isWhole, isDeclared: false };
}

const reaches = () => episode.cached("reaches", () => [0, 1].map(reachOf));

// The axis that `count` cells of a grid make, or null if the positions do not suit them.
function gridAxis({ low, high, isWhole, isDeclared }, count) {
  const centered = first => ({ low: first - 0.5, high: first + count - 0.5, cells: count, hasCells: isWhole });
  const spans = length => Math.abs(high - low - length) < ROUNDING;
  if (isDeclared && spans(count - 1)) return centered(low);
  if (isDeclared) return spans(count) ? { low, high, cells: count, hasCells: false } : null;
  if (low < 0 || high > count - isWhole) return null;
  return isWhole ? centered(0) : { low: 0, high: count, cells: count, hasCells: false };
}

function plainAxis({ low, high, isWhole }) {
  const hasCells = isWhole && high - low < MAX_GRID_LINES,
    margin = hasCells ? 0.5 : (high - low || 1) * 0.03;
  return { low: low - margin, high: high + margin, cells: hasCells ? high - low + 1 : 4, hasCells };
}

// The global grids that can lie under the entities. One is read as [y, x], unless only [x, y] fits or is asked for.
function underlaysAmong(pictures) {
  const isGlobal = ({ feature }) =>
    content.entities.at(-1).global && content.entities.at(-1).features.includes(feature);
  return pictures
    .filter(picture => placed.length && isGlobal(picture) && picture.column.shape.length === 2)
    .flatMap(picture => {
      const ways = [false, true]
        .map(isTransposed => {
          const counts = isTransposed ? picture.column.shape : [...picture.column.shape].reverse();
          return { picture, isTransposed, axes: reaches().map((reach, axis) => gridAxis(reach, counts[axis])) };
        })
        .filter(({ axes }) => axes.every(Boolean));
      return ways.length ? [{ ...ways.at(state.transpose ? -1 : 0), isAmbiguous: ways.length > 1 }] : [];
    });
}

function stroke(pen, points, color, width = 1, dashes = []) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  pen.setLineDash(dashes);
  Object.assign(pen, { strokeStyle: color, lineWidth: width }).stroke();
}

// Returns the scales from positions to pixels, the side of a cell if there are cells, and a text for any pixel.
function drawGround(pen, width, height, underlay) {
  const [across, down] = underlay?.axes ?? reaches().map(plainAxis);
  // One scale for both axes, unless that would leave a sliver.
  const ratio = (across.high - across.low) / (down.high - down.low),
    aspect = ratio <= 8 && ratio >= 1 / 8 ? ratio : width / height;
  const w = Math.min(width, height * aspect) - 2,
    h = w / aspect,
    left = (width - w) / 2,
    top = (height - h) / 2;
  const ends = state.flip ? [top + h, top] : [top, top + h],
    lineColor = theme("line");
  Object.assign(pen, { fillStyle: theme("board") }).fillRect(left, top, w, h);
  if (underlay) drawUnderlay(pen, underlay, left, ends[0], w, ends[1] - ends[0]);
  const lines = ({ cells }) => (cells <= MAX_GRID_LINES ? range(cells + 1).map(number => number / cells) : [0, 1]);
  const line = (...points) => stroke(pen, points, lineColor);
  for (const share of lines(across)) line([left + w * share, top], [left + w * share, top + h]);
  for (const share of lines(down)) line([left, top + h * share], [left + w, top + h * share]);
  const describe = (x, y) => {
    if (!underlay) return "";
    const cell = [((y - ends[0]) / (ends[1] - ends[0])) * down.cells, ((x - left) / w) * across.cells];
    return cellText(
      underlay.picture,
      panelsOf(underlay.picture).panels[0],
      ...(underlay.isTransposed ? cell.reverse() : cell).map(Math.floor),
    );
  };
  return {
    x: scale([across.low, across.high], left, left + w),
    y: scale([down.low, down.high], ...ends),
    side: Math.min(w, h),
    describe,
    cell: across.hasCells && down.hasCells ? Math.min(w / across.cells, h / down.cells) : null,
  };
}

function drawUnderlay(pen, { picture, isTransposed }, left, top, width, height) {
  const image = imageOf(picture, panelsOf(picture).panels[0], GROUND_PALETTE),
    small = new OffscreenCanvas(image.width, image.height);
  small.getContext("2d").putImageData(image, 0, 0);
  pen.save();
  pen.transform(...(isTransposed ? [0, height, width, 0] : [width, 0, 0, height]), left, top);
  Object.assign(pen, { imageSmoothingEnabled: false, globalAlpha: GRID_OPACITY }).drawImage(small, 0, 0, 1, 1);
  pen.restore();
}
