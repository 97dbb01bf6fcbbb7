// The only place where elements are made. A string among the children is always text.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}
const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// As the terminal report does: three digits, in the largest unit that fits.
function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; Math.abs(bytes) >= 1024 && unit < units.length - 1; ++unit) bytes /= 1024;
  const length = Math.abs(bytes);
  return `${bytes.toFixed(unit === 0 || length >= 99.95 ? 0 : length >= 9.995 ? 1 : 2)} ${units[unit]}`;
}

// From the bottom of the chart up, so that what changes least lies lowest. A snapshot has no
// categories, and its tensors take the colour of what their phase mostly makes.
const SERIES = [
  ["outside PyTorch", "program"], ["weights", "made while loading"],
  ["optimizer state", "made in the optimizer"], ["gradients", "made in the backward pass"],
  ["autocast copies", "made in evaluation"], ["communication", "made while saving"],
  ["KV cache", "vLLM", "made while resuming", "made in generation"],
  ["inputs", "reference model", "teacher model", "reward model", "made in scoring"],
  ["activations", "made in the forward pass"],
  ["logits", "made in the loss"], ["temporaries"], ["workspaces"],
];
const placeOf = (series) => {
  const place = SERIES.findIndex((names) => names.includes(series));
  return place < 0 ? SERIES.length : place;
};
const colourOf = (series) => `var(--c${placeOf(series)})`;
const swatch = (series) => html("span", { class: "swatch", style: `background:${colourOf(series)}` });

const bar = (share, colour, ...marks) =>
  html("div", { class: "track" },
    html("div", { class: "bar", style: `width:${100 * Math.max(share, 0)}%;background:${colour}` }), marks);

const row = (name, bytes, track, tag = "div") =>
  html(tag, { class: "row" },
    html("span", { class: "name" }, name), html("span", { class: "size" }, size(bytes)), track);
