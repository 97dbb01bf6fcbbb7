// Memory over the step. A chart has, by moment, `phases`, `steps` and each of its `series`' bytes.
// `peak` and `failure` are moments. Each of its `groups` is [series, module, tensor, bytes, count,
// first moment, last moment], with the first three as places in `words`.

const MARGIN = { left: 62, right: 4, top: 24, bottom: 44 };

function layersOf(chart) {
  const outside = chart.outside?.bytes
    ? [{ name: chart.outside.name, bytes: chart.phases.map(() => chart.outside.bytes) }] : [];
  return [...outside, ...chart.series].sort((a, b) => placeOf(a.name) - placeOf(b.name));
}

function totalsOf(chart) {
  const layers = layersOf(chart);
  return chart.phases.map((_, moment) => layers.reduce((sum, layer) => sum + layer.bytes[moment], 0));
}

// Like tensors together, the largest first.
function aliveAt(chart, moment) {
  const alive = new Map();
  for (const [series, module, tensor, bytes, count, first, last] of chart.groups) {
    if (moment < first || moment > last) continue;
    const key = `${series} ${module} ${tensor}`;
    const [seriesName, moduleName, name] = [series, module, tensor].map((word) => chart.words[word]);
    if (!alive.has(key)) alive.set(key, { series: seriesName, module: moduleName, name, bytes: 0, count: 0 });
    alive.get(key).bytes += bytes;
    alive.get(key).count += count;
  }
  return [...alive.values()].sort((a, b) => b.bytes - a.bytes);
}

const counted = (tensor) => (tensor.count > 1 ? `${tensor.count} × ` : "") + tensor.name;

function momentName(chart, moment) {
  const [phase, step] = [chart.phases[moment], chart.steps[moment]];
  const mark = moment === chart.failure ? `It ${chart.fails}` : moment === chart.peak && "The peak";
  return [mark, [phase !== "unknown" && phase, step > 0 && `step ${step}`].filter(Boolean).join(", ")]
    .filter(Boolean).join(": ") || "This moment";
}

function runsOf(keys) {
  const runs = [];
  keys.forEach((key, moment) => {
    if (runs.at(-1)?.key !== key) runs.push({ key, first: moment });
    runs.at(-1).end = moment + 1;
  });
  return runs;
}

function drawScale(top, right, y) {
  const gap = 2 ** Math.ceil(Math.log2(top / 6));
  const lines = [];
  for (let bytes = gap; bytes <= top; bytes += gap) {
    lines.push(svg("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(bytes), y2: y(bytes) }),
      svg("text", { x: MARGIN.left - 6, y: y(bytes) + 4, "text-anchor": "end" },
        size(bytes).replace(/\.0+ /, " ")));
  }
  return lines;
}

// Each moment is a column, since memory moves in steps.
const outline = (values, x, y) =>
  values.flatMap((bytes, i) => [i, i + 1].map((edge) => `${x(edge).toFixed(1)},${y(bytes).toFixed(1)}`));

function drawLayers(chart, x, y) {
  let below = chart.phases.map(() => 0);
  // Each is drawn from the floor and covered by those below it, which leaves no seams.
  return layersOf(chart).map((layer) => {
    below = below.map((bytes, moment) => bytes + layer.bytes[moment]);
    const points = [`${x(0)},${y(0)}`, ...outline(below, x, y), `${x(below.length)},${y(0)}`];
    return svg("polygon", { points: points.join(" "), fill: colourOf(layer.name), "data-series": layer.name });
  }).reverse();
}

function drawPhases(chart, x, floor) {
  const label = (run, text, y) => x(run.end) - x(run.first) > 6.4 * text.length &&
    svg("text", { x: (x(run.first) + x(run.end)) / 2, y, "text-anchor": "middle" }, text);
  const phases = runsOf(chart.phases).filter((run) => run.key !== "unknown").flatMap((run) => [
    svg("rect", { class: "phase", x: x(run.first), y: floor + 4, width: x(run.end) - x(run.first), height: 20 }),
    label(run, run.key, floor + 18) || label(run, run.key[0].toUpperCase() + " ", floor + 18)]);
  const steps = runsOf(chart.steps).filter((run) => run.key > 0).flatMap((run) => [
    svg("line", { class: "grid", x1: x(run.first), x2: x(run.first), y1: floor + 24, y2: floor + 42 }),
    label(run, `step ${run.key}`, floor + 39)]);
  return [...phases, ...steps];
}

function drawLimits(chart, totals, x, y) {
  const [left, right] = [x(0), x(totals.length)];
  const marks = [];
  if (chart.capacity) {
    const line = y(chart.capacity);
    marks.push(
      svg("rect", { class: "beyond", x: left, width: right - left, y: 0, height: line }),
      svg("line", { class: "capacity", x1: left, x2: right, y1: line, y2: line }),
      svg("text", { class: "halo", x: right - 4, y: line - 6, "text-anchor": "end" },
        `${chart.card}: ${size(chart.capacity)}`));
  }
  if (chart.failure !== null) {
    const at = x(chart.failure + 0.5);
    const late = at > (left + right) / 2;
    marks.push(
      svg("line", { class: "failure", x1: at, x2: at, y1: 4, y2: y(0) }),
      svg("circle", { class: "failure", cx: at, cy: y(totals[chart.failure]), r: 5 }),
      svg("text", { class: "halo failure", x: at + (late ? -6 : 6), y: 14, "text-anchor": late ? "end" : "start" },
        chart.fails));
  }
  return marks;
}

function tipFor(chart, moment, total) {
  const SHOWN = 6;
  return [html("strong", {}, `${momentName(chart, moment)}. ${size(total)}`),
    ...aliveAt(chart, moment).slice(0, SHOWN).map((tensor) =>
      row([swatch(tensor.series), counted(tensor), " ", html("span", { class: "faint" }, tensor.module)], tensor.bytes))];
}

// `before` is another chart, to draw in outline. `choose` is told of the moment that the reader picks.
function drawChart({ chart, before, width, moment, choose }) {
  const totals = totalsOf(chart);
  const earlier = before ? totalsOf(before) : [];
  const height = Math.max(260, Math.min(380, width * 0.4));
  const [right, floor] = [width - MARGIN.right, height - MARGIN.bottom];
  const top = 1.02 * Math.max(1024, chart.capacity ?? 0, ...totals, ...earlier);
  const across = (columns) => (edge) => MARGIN.left + (edge / columns) * (right - MARGIN.left);
  const x = across(totals.length);
  const y = (bytes) => floor - (bytes / top) * (floor - MARGIN.top);

  const [chosen, passing] = ["cursor", "cursor passing"].map((name) =>
    svg("line", { class: name, x1: -9, x2: -9, y1: MARGIN.top, y2: floor }));
  const move = (line, to) => fill(line, { x1: x(to + 0.5), x2: x(to + 0.5) }, []);
  const picture = svg("svg", { width, height, role: "img", "aria-label": "Memory over the step, by category" },
    drawScale(top, right, y), drawLayers(chart, x, y), drawPhases(chart, x, floor), chosen, passing,
    drawLimits(chart, totals, x, y),
    before && svg("polyline", { class: "before", points: outline(earlier, across(earlier.length), y).join(" ") }));
  const slider = html("input", { type: "range", min: 0, max: totals.length - 1, value: moment, "aria-label": "Moment",
    style: `margin-left:${MARGIN.left - 8}px;width:${right - MARGIN.left + 12}px` });
  const tip = html("div", { class: "tip", hidden: "" });

  const under = (event) => {
    const offset = event.clientX - picture.getBoundingClientRect().left;
    // The two that matter are too narrow to hit.
    const near = [chart.failure, chart.peak].find((mark) => mark !== null && Math.abs(x(mark + 0.5) - offset) < 4);
    const column = Math.floor(((offset - MARGIN.left) / (right - MARGIN.left)) * totals.length);
    return near ?? Math.max(0, Math.min(totals.length - 1, column));
  };
  const show = (at) => {
    move(passing, at);
    tip.replaceChildren(...tipFor(chart, at, totals[at]));
    tip.hidden = false;
    tip.style.cssText = x(at) > width / 2 ? `right:${width - x(at) + 12}px` : `left:${x(at) + 12}px`;
  };
  const pick = (at) => {
    move(chosen, at);
    slider.value = at;
    choose(at);
  };
  picture.addEventListener("pointermove", (event) => show(under(event)));
  picture.addEventListener("click", (event) => [show, pick].forEach((act) => act(under(event))));
  picture.addEventListener("pointerleave", (event) => {
    if (event.pointerType !== "mouse") return;
    tip.hidden = true;
    move(passing, -totals.length);
  });
  slider.addEventListener("input", () => pick(Number(slider.value)));
  pick(moment);

  const legend = layersOf(chart).filter((layer) => Math.max(...layer.bytes) > top / 2000)
    .map((layer) => html("span", {}, swatch(layer.name), layer.name));
  return [picture, slider, html("div", { class: "legend" }, legend, before && html("span", {}, "┄ before the fix")), tip];
}
