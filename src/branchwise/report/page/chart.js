// Every node as a dot, and the best so far as a line.
function drawChart(run, element, key, choose) {
  const svg = lib.select(element), width = element.clientWidth, height = element.clientHeight;
  const scored = run.nodes.filter((node) => node.score !== null);
  const failed = run.nodes.filter((node) => node.error);
  const values = [...scored.map((node) => node.score), ...(run.noise ?? [])];
  const low = values.reduce((a, b) => Math.min(a, b), values[0] ?? 0);
  const high = values.reduce((a, b) => Math.max(a, b), values[0] ?? 1);
  const logarithmic = run.measured && low > 0 && high / low > 30;
  const floor = height - 40, pad = high > low ? 0 : Math.abs(low) / 10 || 1;
  const most = run.nodes.reduce((a, node) => Math.max(a, node.spent), 1);
  const x = lib.scaleLinear([0, most], [70, width - 24]).nice();
  const y = (logarithmic ? lib.scaleLog : lib.scaleLinear)([low - pad, high + pad], [floor - 24, 12]).nice();

  svg.selectAll("*").remove();
  svg.append("g").attr("transform", `translate(0 ${floor})`)
    .call(lib.axisBottom(x).tickValues(x.ticks(Math.max(2, width / 110)).filter(Number.isInteger)).tickFormat((n) => n.toLocaleString()));
  svg.append("g").attr("transform", "translate(60)").call(lib.axisLeft(y).ticks(5, "~g"));
  svg.append("text").attr("x", width / 2).attr("y", height - 4).attr("text-anchor", "middle").text(`${run.unit} spent`);
  if (run.noise) {
    const [bottom, top] = run.noise.map(y);
    svg.append("rect").attr("class", "noise").attr("x", 60).attr("width", width - 84).attr("y", top - 1).attr("height", bottom - top + 2);
  }

  const place = (node) => [Math.round(x(node.spent)), node.error ? floor - 10 : Math.round(y(node.score))];
  const marks = (nodes, shape) => [...new Set(nodes.map((node) => `M${place(node)}${shape}`))].join("");
  let record = null, line = "";
  for (const node of scored) {
    if (node.breaks) continue;
    if (record !== null && (run.maximize ? node.score <= record : node.score >= record)) continue;
    line += record === null ? `M${place(node)}` : `H${place(node)[0]}V${place(node)[1]}`;
    record = node.score;
  }
  svg.append("path").attr("class", scored.length > 500 ? "dots many" : "dots").attr("d", marks(scored, "h0"));
  svg.append("path").attr("class", "failures").attr("d", marks(failed, "m-4 -4l8 8m0 -8l-8 8"));
  svg.append("path").attr("class", "record").attr("d", line && `${line}H${x(most)}`);
  svg.on("click", (event) => {
    const [px, py] = lib.pointer(event);
    const distance = (node) => Math.hypot(place(node)[0] - px, place(node)[1] - py);
    const near = [...scored, ...failed].filter((node) => distance(node) < 16);
    if (near.length) choose(near.reduce((a, b) => (distance(b) < distance(a) ? b : a)));
  });
  key.textContent = [
    `${run.maximize ? "Higher" : "Lower"} is better${logarithmic ? ", on a logarithmic scale" : ""}.`,
    `Each dot is one ${run.noun}; the line is the best so far.`,
    failed.length ? "Crosses have no score." : "",
    run.noise ? "The grey band is the baseline's noise." : "",
  ].join(" ");
}
