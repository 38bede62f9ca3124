// Drawing one plot. chart.py describes what a plot holds.

const CURSOR = {color: "rgba(120,135,160,0.28)", width: 5};  // unlike any curve
const LEAST_LIGHT = 125;  // of 255, for a colour on a dark page

// The index of the last value that is not above the chosen one.
function stopAt(values, chosen) {
  return Math.max(0, values.findLastIndex(value => value <= chosen));
}

// On a dark page a grey is mirrored. Any other dark colour is made brighter, and then paler, until it shows.
function lightened(rgb) {
  if (rgb.every(part => part === rgb[0])) return rgb.map(part => Math.min(235, 287 - part));
  const lightOf = ([red, green, blue]) => 0.3 * red + 0.59 * green + 0.11 * blue;
  const gain = Math.max(1, Math.min(LEAST_LIGHT / lightOf(rgb), 255 / Math.max(...rgb)));
  const bright = rgb.map(part => gain * part);
  const white = Math.max(0, (LEAST_LIGHT - lightOf(bright)) / (255 - lightOf(bright)));
  return bright.map(part => Math.round(part + white * (255 - part)));
}

// For a colour as #rrggbb or rgba(), or a label that has coloured words. One that is written rgb() is left alone.
function onDark(text) {
  const ofHex = (_, before, hex) => `${before}rgb(${lightened(hex.match(/../g).map(part => parseInt(part, 16)))})`;
  return text
    .replace(/(^|<span style="color:)#([0-9a-f]{6})/gi, ofHex)
    .replace(/^rgba\((\d+),(\d+),(\d+),/, (_, ...rgb) => `rgba(${lightened(rgb.slice(0, 3).map(Number))},`);
}

// A fresh copy, since Plotly writes into what it is given.
function resolved(value, stop, isDark = false, key = "") {
  if (Array.isArray(value)) return value.map(each => resolved(each, stop, isDark, key));
  if (typeof value === "string" && isDark) {
    return key.endsWith("color") || (key === "ticktext" && value.startsWith("<span")) ? onDark(value) : value;
  }
  if (value === null || typeof value !== "object") return value;
  if (value.stops) return resolved(value.stops[stop], stop, isDark, key);
  return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, resolved(each, stop, isDark, name)]));
}

// Plotly paints a heat map as a bitmap. For a file or for print, each cell becomes a bar.
function asVectors(trace) {
  if (trace.type !== "heatmap") return trace;
  const cells = trace.z.flatMap((values, row) => values.map((z, column) => ({z, row, column}))).filter(({z}) => z !== null);
  const colours = {color: cells.map(({z}) => z), colorscale: trace.colorscale, cmin: trace.zmin, cmax: trace.zmax};
  return {
    type: "bar",
    x: cells.map(({column}) => trace.x[column]),
    offset: 0,
    width: cells.map(({column}) => trace.x[column + 1] - trace.x[column]),
    base: cells.map(({row}) => trace.y[row]),
    y: cells.map(({row}) => trace.y[row + 1] - trace.y[row]),
    marker: {...colours, colorbar: trace.colorbar, showscale: true, line: {...colours, width: 0.6}},
  };
}

function cursorLine(cursor, chosen) {
  const at = cursor.places[stopAt(cursor.values, chosen)], [along, across] = cursor.axis === "x" ? "xy" : "yx";
  return {
    type: "line", name: "cursor", line: CURSOR,
    [`${along}ref`]: along, [`${along}0`]: at, [`${along}1`]: at,
    [`${across}ref`]: `${across} domain`, [`${across}0`]: 0, [`${across}1`]: 1,
  };
}

// Plotly's data and layout. `chosen` has the controls' values, and `isStill` is for a file or for print.
function specOf(plot, {stop, width, hidden, chosen, isDark, isStill}) {
  const narrow = resolved(plot.narrow, stop, isDark).find(form => width < form.below);
  const form = narrow ?? {layout: resolved(plot.layout, stop, isDark), height: plot.height};
  const data = resolved(plot.data, stop, isDark).filter(trace => !hidden.has(trace.legendgroup));
  const layout = {...form.layout, width, height: form.height, paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)"};
  if (isStill) return {data: data.map(asVectors), layout};
  for (const cursor of plot.cursors.filter(({follows}) => follows in chosen)) {
    layout.shapes.push(cursorLine(cursor, chosen[cursor.follows]));
  }
  layout.hoverlabel = {bgcolor: isDark ? "#22262c" : "white", font: {color: layout.font.color, size: 12}, align: "left"};
  layout.dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";  // a finger must scroll the page
  return {data, layout};
}
