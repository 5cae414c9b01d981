// Building and updating elements. Data enters the page as text nodes and attribute values only, never as markup.

const SVG_TAGS = ["svg", "path", "line", "circle", "rect"];
const byId = id => document.getElementById(id);
const theme = name => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// A description of an element, for `fill`. Attributes that start with "on" are handlers, and `paint` gets the element.
function h(tag, attributes, ...children) {
  return { tag, attributes: attributes ?? {}, children };
}

// Elements that are already there are kept, so focus, scrolling and a click in progress survive each step.
function fill(parent, ...described) {
  const children = described.flat(Infinity).filter(Boolean);
  children.forEach((child, position) => {
    let node = parent.childNodes[position];
    if (!node || node.localName !== child.tag) {
      const namespace = `http://www.w3.org/${SVG_TAGS.includes(child.tag) ? "2000/svg" : "1999/xhtml"}`;
      const made = child.tag ? document.createElementNS(namespace, child.tag) : new Text();
      node ? node.replaceWith(made) : parent.append(made);
      node = made;
    }
    if (child.tag) setElement(node, child);
    else if (node.data !== child) node.data = child;
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function setElement(node, { attributes, children }) {
  const before = node.described ?? {};
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name] ?? null;
    if (name === "paint" || value === before[name]) continue;
    if (name.startsWith("on")) node[name] = value;
    else value === null ? node.removeAttribute(name) : node.setAttribute(name, value);
  }
  node.described = attributes;
  fill(node, children);
  attributes.paint?.(node);
}

// Until its `key` changes, an element grows but never shrinks, so that what follows it stays put from step to step.
function keepHeight(node, ...key) {
  if (node.heightKey !== (key = JSON.stringify([innerWidth, innerHeight, ...key]))) node.style.minHeight = "";
  node.heightKey = key;
  node.style.minHeight = `${node.offsetHeight}px`;
}

// If `redraw` pushes an element down, the page scrolls after it.
function keepInPlace(node, redraw) {
  const { top } = node.getBoundingClientRect();
  redraw();
  const shift = node.getBoundingClientRect().top - top;
  if (Math.abs(shift) < 1) return;
  byId("main").style.minHeight = `${scrollY + shift + innerHeight - byId("main").offsetTop}px`; // room to scroll
  scrollBy(0, shift);
}

const firstShown = new Map(); // for each long list, where its page starts

// Which of `count` items to show, and buttons for the other pages.
function paged(key, count, size) {
  const start = Math.min(firstShown.get(key) ?? 0, Math.max(0, count - 1)),
    first = start - (start % size);
  const stop = Math.min(count, first + size),
    last = count - 1;
  const turn = (label, text, to) =>
    h("button", { "aria-label": label, onclick: () => (firstShown.set(key, to), show()) }, text);
  const buttons = count > size && [
    turn("Previous page", "‹", first ? first - size : last),
    h("small", null, `${grouped(first)}–${grouped(stop - 1)}`),
    turn("Next page", "›", stop > last ? 0 : stop),
  ];
  return { numbers: range(stop - first, first), buttons };
}

function showTip(event, text) {
  const tip = Object.assign(byId("tip"), { hidden: !text, textContent: text });
  const { clientWidth, clientHeight } = document.documentElement,
    below = event.clientY + 16;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, clientWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${below + tip.offsetHeight < clientHeight ? below : Math.max(4, event.clientY - tip.offsetHeight - 10)}px`;
}

const hideTip = () => (byId("tip").hidden = true);

// Handlers that show what `describe` says of the pointer's place.
const hovering = describe => ({ onmousemove: event => showTip(event, describe(event)), onmouseleave: hideTip });

// The pointer's place in the element that handles the event, and that element's size, in pixels.
function pointer(event) {
  const { left, top, width, height } = event.currentTarget.getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top, width, height };
}

function sizedPen(canvas, width = canvas.clientWidth, height = canvas.clientHeight) {
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(pen, { lineJoin: "round", lineCap: "round", textAlign: "center", textBaseline: "middle" });
}

// Halving first keeps the widest range of floats from overflowing.
function scale([low, high], from, to) {
  return high > low
    ? value => from + ((value / 2 - low / 2) / (high / 2 - low / 2)) * (to - from)
    : () => (from + to) / 2;
}

// Like `scale`, for a feature that is stored on a log scale too.
function scaleOf(feature, ends, from, to) {
  if (!feature?.isLog) return scale(ends, from, to);
  const log = value => Math.sign(value) * Math.log1p(Math.abs(value)),
    linear = scale(ends.map(log), from, to);
  return value => linear(log(value));
}

const PALETTE = [0x4c8dff, 0xff8a3d, 0x2fbf8f, 0xee5d8f, 0xa67cf5, 0xe0b526, 0x2db8d6, 0x98a84a];
// Under the entities, the first category is the bare board.
const GROUND_PALETTE = [0x000000, 0x8a5a2b, 0x2b7a78, 0x7b4fa3, 0x8f8f1f, 0xa33f5f, 0x2f5fa3, 0x3f8f3f];

// As 0xRRGGBB. Past the palette, multiplying by a large odd number scatters neighbours.
const rgbOf = (number, palette = PALETTE) =>
  palette[number] ?? ((Math.imul(number, 0x9e3779b1) >>> 8) & 0x9f9f9f) + 0x404040;
const colorOf = (number, palette) => `#${rgbOf(number, palette).toString(16).padStart(6, "0")}`;
