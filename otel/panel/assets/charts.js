// Draws the charts as SVG, and formats their figures.

const margin = { left: 54, right: 4, top: 8, bottom: 20 };

export const count = (n) => n.toLocaleString("en");

export function duration(seconds) {
  const whole = Math.round(seconds);
  if (whole > 100 || whole === 60) { // "100 s" fits an axis
    const parts = [[whole / 86400, "d"], [(whole / 3600) % 24, "h"], [(whole / 60) % 60, "min"], [whole % 60, "s"]];
    const largest = parts.findIndex(([n]) => n >= 1);
    return parts.slice(largest, largest + 2).filter(([n]) => n >= 1).map(([n, unit]) => `${Math.floor(n)} ${unit}`).join(" ");
  }
  const [size, unit] = [[1, "s"], [1e-3, "ms"]].find(([size]) => seconds >= size * 0.9995) ?? [1e-6, "µs"];
  return seconds > 0 ? `${Number((seconds / size).toPrecision(3))} ${unit}` : "0";
}

// Rounds down, so that 100% means that nothing failed.
export const percent = (share) => `${Math.floor(share * 1000 + 1e-9) / 10}%`;

function add(parent, tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

// The least of 1, 2, 4, 6, 8, 10, 20... that is at least value.
function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * [1, 2, 4, 6, 8, 10].find((step) => step * magnitude >= value * 0.9999);
}

// An axis has ticks from bottom to top, and places a value between 0 and 1.
export const linearAxis = (top, format) => ({ ticks: [0, top / 2, top], place: (value) => value / top, format });

// Waits span decades, and a linear axis would flatten the median.
export function logAxis(values, format) {
  const powers = values.filter((value) => value > 0).map(Math.log10);
  const high = powers.length ? Math.ceil(Math.max(...powers)) : 0;
  const low = Math.max(high - 6, Math.min(high - 2, ...powers.map(Math.floor)));
  const ticks = Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i));
  return { ticks, place: (value) => Math.max(0, (Math.log10(value) - low) / (high - low)), format };
}

// Clears svg, draws its grid, and returns its scales.
function frame(svg, { ticks, place, format }) {
  svg.replaceChildren();
  const { width, height } = svg.getBoundingClientRect();
  const x = (share) => margin.left + share * (width - margin.left - margin.right);
  const y = (value) => margin.top + (1 - place(value)) * (height - margin.top - margin.bottom);
  for (const value of ticks) {
    add(svg, "line", { class: "grid", x1: x(0), x2: x(1), y1: y(value), y2: y(value) });
    add(svg, "text", { x: x(0) - 8, y: y(value) + 4, "text-anchor": "end" }, format(value));
  }
  const label = (share, text, anchor = "middle") => add(svg, "text", { x: x(share), y: height - 3, "text-anchor": anchor }, text);
  return { x, y, label };
}

// Splits values at each null, so that a second with no calls is a gap, not a zero.
function runs(values) {
  const found = [];
  values.forEach((value, i) => {
    if (value === null) return;
    if (i === 0 || values[i - 1] === null) found.push([]);
    found.at(-1).push([i, value]);
  });
  return found;
}

// Draws series of one value a second, the last of which is now.
export function lineChart(svg, series, axis) {
  const { x, y, label } = frame(svg, axis);
  const top = axis.ticks.at(-1);
  const length = series[0].values.length;
  const span = Math.max(60, Math.ceil(length / 60) * 60);
  const at = (i) => x(1 - (length - 1 - i) / span);
  label(0, `${duration(span)} ago`, "start");
  label(1, "now", "end");
  for (const { values, tone } of series) {
    for (const run of runs(values)) {
      const points = run.map(([i, value]) => `${at(i)},${y(value)}`).join(" ");
      add(svg, "path", { class: `area ${tone}`, d: `M${at(run[0][0])},${y(0)} ${points} V${y(0)}` });
      add(svg, "path", { class: `line ${tone}`, d: `M${points} h0` });
    }
  }
  const width = at(1) - at(0);
  for (const [i] of runs(series[0].values).flat()) {
    const spot = add(svg, "rect", { class: "spot", x: at(i) - width / 2, y: y(top), width, height: y(0) - y(top) });
    add(spot, "title", {}, `${length - i} s ago: ${series.map((s) => `${s.name} ${axis.format(s.values[i])}`).join(", ")}`);
  }
}

// Draws the bars that are in use, with a few empty ones around them.
export function barChart(svg, all) {
  const used = all.flatMap((bar, i) => (bar.count ? [i] : []));
  const [first, last] = used.length ? [used[0], used.at(-1)] : [11, 15];
  const padding = Math.max(1, Math.ceil((8 - (last - first)) / 2));
  const start = Math.max(0, first - padding);
  const bars = all.slice(start, last + padding + 1);
  const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;
  const { x, y, label } = frame(svg, linearAxis(roundUp(Math.max(2, ...bars.map((bar) => bar.count))), compact));
  const width = x(1 / bars.length) - x(0);
  const labelEvery = Math.ceil(52 / width);
  bars.forEach((bar, i) => {
    if (i % labelEvery === 0 && i < bars.length - 1) label((i + 1) / bars.length, duration(bar.upTo));
    if (!bar.count) return;
    const height = Math.max(2, y(0) - y(bar.count)); // a lone slow hold must show
    const rect = add(svg, "rect", { class: "bar blue", x: x(i / bars.length) + 1, y: y(0) - height, width: width - 2, height, rx: 2 });
    add(rect, "title", {}, `${duration(all[start + i - 1]?.upTo ?? 0)} to ${duration(bar.upTo)}: ${count(bar.count)}`);
  });
}
