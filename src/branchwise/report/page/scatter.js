// Returns the Pareto front of two measures, sorted by the first, best first.
function frontOf(nodes, first, second) {
  const front = [];
  for (const node of nodes.toSorted((a, b) => first(b) - first(a) || second(b) - second(a))) {
    const last = front.at(-1), isTie = last && first(node) === first(last) && second(node) === second(last);
    if (!last || isTie || second(node) > second(last)) front.push(node);
  }
  return front;
}

// Sets up the scatter plot of two metrics that the reader picks. Returns its draw function.
function scatterView(run, choose) {
  const MOST_LISTED = 40;
  const names = [null]; // indexed like the options; null is the score
  const axes = ["x", "y"].map((axis) => ({ metric: $(`${axis}-metric`), direction: $(`${axis}-direction`) }));
  // Which way is better, as far as the run knows or the reader has said.
  const directions = new Map([[null, run.maximize ? "max" : "min"], ...run.directions]);

  function showDirections() {
    for (const { metric, direction } of axes) direction.value = directions.get(names[metric.selectedIndex]) ?? "";
  }

  function offerNewMetrics() {
    const isFirst = names.length === 1, added = [...run.metrics].slice(names.length - 1);
    names.push(...added);
    for (const { metric } of axes) for (const name of added) metric.add(make("option", "", name));
    if (!isFirst) return;
    [axes[0].metric.selectedIndex, axes[1].metric.selectedIndex] = names.length > 2 ? [2, 1] : [1, 0];
  }

  function reader({ metric, direction }) {
    const name = names[metric.selectedIndex], sign = direction.value === "max" ? 1 : -1;
    const value = (node) => (name === null ? node.score : node.metrics?.get(name) ?? null);
    return { name: name ?? "score", isDirected: Boolean(direction.value), value, merit: (node) => sign * value(node) };
  }

  function frontKey(front) {
    const links = joined(front.slice(0, MOST_LISTED).map((node) => linkTo(node)), ", ");
    const more = front.length > MOST_LISTED ? ` and ${(front.length - MOST_LISTED).toLocaleString("en")} more` : "";
    return front.length ? ["The front, which nothing beats in both: ", links, `${more}.`] : "Nothing within bounds has both.";
  }

  function draw() {
    $("tradeoff").hidden = !run.metrics.size;
    if (!run.metrics.size) return;
    offerNewMetrics();
    showDirections();
    const svg = lib.select($("scatter")), [across, up] = axes.map(reader);
    const nodes = run.nodes.filter((node) => node.score !== null && across.value(node) !== null && up.value(node) !== null);
    const undirected = [...new Set([across, up].filter((axis) => !axis.isDirected).map((axis) => axis.name))];
    const within = nodes.filter((node) => !node.breaks), front = undirected.length ? [] : frontOf(within, across.merit, up.merit);
    const x = scaleOf(nodes.map(across.value), [0, 1]), y = scaleOf(nodes.map(up.value), [$("scatter").clientHeight - 52, 12]);
    drawAxes(svg, x, y, `${up.name} against ${across.name}`);
    const place = (node) => [Math.round(x(across.value(node))), Math.round(y(up.value(node)))];
    const stairs = front.map((node, step) => (step ? `H${place(node)[0]}V${place(node)[1]}` : `M${place(node)}`));
    drawMarks(svg, "dots", within, place, "h0");
    drawMarks(svg, "rings", nodes.filter((node) => node.breaks), place, RING);
    svg.append("path").attr("class", "record").attr("d", stairs.join(""));
    drawMarks(svg, "front", front, place, "h0");
    chooseOnClick(svg, nodes, place, choose);
    const key = undirected.length ? `To see the front, say which way is better for ${undirected.join(" and ")}.` : frontKey(front);
    keepingPlace($("front"), () => $("front").replaceChildren(make("span", "", key, within.length < nodes.length && " Rings break a bound.")));
  }

  for (const axis of axes) {
    axis.metric.add(make("option", "", "score"));
    axis.metric.onchange = draw;
    axis.direction.onchange = () => {
      directions.set(names[axis.metric.selectedIndex], axis.direction.value);
      draw();
    };
  }
  return draw;
}
