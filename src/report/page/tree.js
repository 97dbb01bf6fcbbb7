// What is alive at one moment, from category to module to tensor. A branch is made when it is opened.

const MOST_ROWS = 50;

// The rest are summed in a last row, so that the rows add up to `total`.
function rowsOf(entries, total, draw, drawRest) {
  const shown = entries.slice(0, MOST_ROWS);
  const rest = shown.reduce((bytes, entry) => bytes - entry.bytes, total);
  return [...shown.map(draw), ...(rest > 0 ? [drawRest(rest)] : [])];
}

// `opened` holds the keys of the open branches, from one moment to the next.
function branch(key, opened, summary, children) {
  const node = html("details", {}, summary);
  const grow = () => node.children.length === 1 && node.append(...children());
  node.open = opened.has(key);
  if (node.open) grow();
  node.addEventListener("toggle", () => {
    if (node.open) grow();
    opened[node.open ? "add" : "delete"](key);
  });
  return node;
}

function modulesOf(tensors) {
  const modules = new Map();
  for (const tensor of tensors) {
    if (!modules.has(tensor.module)) modules.set(tensor.module, { name: tensor.module, bytes: 0, tensors: [] });
    modules.get(tensor.module).bytes += tensor.bytes;
    modules.get(tensor.module).tensors.push(tensor);
  }
  return [...modules.values()].sort((a, b) => b.bytes - a.bytes);
}

function drawTree(chart, moment, opened) {
  const alive = aliveAt(chart, moment);
  const layers = layersOf(chart).map((layer) => ({ name: layer.name, bytes: layer.bytes[moment] }))
    .filter((layer) => layer.bytes > 0).sort((a, b) => b.bytes - a.bytes);
  return layers.map(({ name: series, bytes: total }) => {
    const line = (name, bytes, tag) => row(name, bytes, bar(bytes / layers[0].bytes, colourOf(series)), tag);
    const rest = (bytes) => line("smaller tensors", bytes);
    const drawModule = (module) =>
      branch(`${series}/${module.name}`, opened, line(module.name, module.bytes, "summary"), () =>
        rowsOf(module.tensors, module.bytes, (tensor) => line(counted(tensor), tensor.bytes), rest));
    if (series === chart.outside?.name) return line([swatch(series), series], total);
    return branch(series, opened, line([swatch(series), series], total, "summary"), () =>
      rowsOf(modulesOf(alive.filter((tensor) => tensor.series === series)), total, drawModule, rest));
  });
}
