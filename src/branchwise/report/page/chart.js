// Draws the score chart (a dot for each node, a line for the best so far), with helpers that the
// scatter plot shares.
const CROSS = "m-4 -4l8 8m0 -8l-8 8", RING = "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0 -7 0";

function tickText(value) {
  const size = Math.abs(value);
  if (size >= 1e15 || (size && size < 1e-6)) return Number(value.toPrecision(12)).toExponential();
  return value.toLocaleString("en", { maximumSignificantDigits: 12 });
}

function scaleOf(values, range, mayBeLogarithmic) {
  const low = values.reduce((a, b) => Math.min(a, b), values[0] ?? 0);
  const high = values.reduce((a, b) => Math.max(a, b), values[0] ?? 1);
  const logarithmic = mayBeLogarithmic && low > 0 && high / low > 30, pad = high > low ? 0 : Math.abs(low) / 10 || 1;
  return Object.assign((logarithmic ? lib.scaleLog : lib.scaleLinear)([low - pad, high + pad], range).nice(), { logarithmic });
}

// Clears the plot, and gives `x` the width that the labels of `y` leave.
function drawAxes(svg, x, y, title, isShown = () => true) {
  const { clientWidth: width, clientHeight: height } = svg.node();
  const format = (scale, count) => (scale.logarithmic ? scale.tickFormat(count, tickText) : tickText);
  const room = (scale) => 7.5 * Math.max(...scale.ticks(5).map((tick) => format(scale, 5)(tick).length), 1);
  const left = 14 + room(y), count = Math.max(2, (width - left) / (70 + room(x)));
  x.range([left + 12, width - 10 - room(x) / 2]);
  svg.selectAll("*").remove();
  svg.append("g").attr("class", "across").attr("transform", `translate(0 ${height - 40})`)
    .call(lib.axisBottom(x).tickValues(x.ticks(count).filter(isShown)).tickFormat(format(x, count)));
  svg.append("g").attr("class", "up").attr("transform", `translate(${left})`).call(lib.axisLeft(y).ticks(5).tickFormat(format(y, 5)));
  svg.append("text").attr("x", (left + width) / 2).attr("y", height - 4).attr("text-anchor", "middle").text(printable(title));
}

function drawMarks(svg, className, nodes, place, shape) {
  const marks = new Set(nodes.map((node) => `M${place(node)}${shape}`));
  svg.append("path").attr("class", className).classed("many", nodes.length > 500).attr("d", [...marks].join(""));
}

function chooseOnClick(svg, nodes, place, choose) {
  svg.on("click", (event) => {
    const [px, py] = lib.pointer(event);
    const distance = (node) => Math.hypot(place(node)[0] - px, place(node)[1] - py);
    const near = nodes.filter((node) => distance(node) < 16);
    if (near.length) choose(near.reduce((a, b) => (distance(b) < distance(a) ? b : a)));
  });
}

function drawChart(run, choose) {
  const svg = lib.select($("chart")), floor = $("chart").clientHeight - 40;
  const scored = run.nodes.filter((node) => node.score !== null), failed = run.nodes.filter((node) => node.error);
  const within = scored.filter((node) => !node.breaks), beyond = scored.filter((node) => node.breaks);
  const inTokens = Boolean(run.nodes.at(-1).tokens), spent = (node) => (inTokens ? node.tokens ?? 0 : node.id);
  const most = Math.max(1, spent(run.nodes.at(-1)));
  const x = scaleOf([0, most], [0, 1]);
  const y = scaleOf([...scored.map((node) => node.score), ...(run.noise ?? [])], [floor - 24, 12], run.measured);
  drawAxes(svg, x, y, `${inTokens ? "token" : run.noun}s spent`, Number.isInteger);
  if (run.noise) {
    const [bottom, top] = run.noise.map(y), [left, right] = x.range();
    svg.append("rect").attr("class", "noise").attr("x", left).attr("width", right - left).attr("y", top - 1).attr("height", bottom - top + 2);
  }

  const place = (node) => [Math.round(x(spent(node))), node.error ? floor - 10 : Math.round(y(node.score))];
  let record = null, line = "";
  for (const node of within) {
    if (record !== null && (run.maximize ? node.score <= record : node.score >= record)) continue;
    line += record === null ? `M${place(node)}` : `H${place(node)[0]}V${place(node)[1]}`;
    record = node.score;
  }
  drawMarks(svg, "dots", within, place, "h0");
  drawMarks(svg, "rings", beyond, place, RING);
  drawMarks(svg, "failures", failed, place, CROSS);
  svg.append("path").attr("class", "record").attr("d", line && `${line}H${x(most)}`);
  chooseOnClick(svg, [...scored, ...failed], place, choose);
  $("chart-key").textContent = [
    `${run.maximize ? "Higher" : "Lower"} is better${y.logarithmic ? ", on a logarithmic scale" : ""}.`,
    `Each dot is one ${run.noun}; the line is the best so far.`,
    beyond.length ? "Rings break a bound." : "",
    failed.length ? "Crosses have no score." : "",
    run.noise && run.noise[0] < run.noise[1] ? "The grey band is the baseline's noise." : "",
  ].join(" ");
}
