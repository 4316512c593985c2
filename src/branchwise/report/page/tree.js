// The tree, left to right. Only what is in view is drawn, so its size hardly matters.
function treeView(run, element, choose) {
  const ROW = 44, COLUMN = 184, WIDE = 144, HIGH = 36, SMALLEST = 0.12, UNFOLDED = 300;
  const { nodes } = run;
  const svg = lib.select(element), canvas = svg.append("g");
  const edges = canvas.append("path").attr("class", "edges");
  const winning = canvas.append("path").attr("class", "edges winning");
  const layer = canvas.append("g");
  let shown = [], selected = null, matches = new Set(), view = lib.zoomIdentity;

  for (let node = nodes[run.best]; node; node = node.above) node.wins = true;
  for (const node of nodes) node.folded = nodes.length > UNFOLDED && node.id > 0 && !node.wins;
  // By rank, so that one outlier does not wash out every other colour.
  const scores = [...new Set(nodes.map((node) => node.score))].filter((score) => score !== null);
  scores.sort((a, b) => (run.maximize ? a - b : b - a));
  const merit = new Map(scores.map((score, rank) => [score, scores.length > 1 ? rank / (scores.length - 1) : 0.5]));
  const open = (node) => (node.folded ? [] : node.children);

  function layOut() {
    shown = [];
    let row = 0;
    for (const pending = [nodes[0]]; pending.length; ) {
      const node = pending.pop();
      shown.push(node);
      node.x = node.depth * COLUMN;
      if (!open(node).length) node.y = ROW * row++;
      for (let i = open(node).length; i--; ) pending.push(node.children[i]);
    }
    for (const node of shown.toReversed()) {
      const below = open(node);
      // Level with its winning child, so that the winning path is one straight line.
      if (below.length) node.y = below.find((child) => child.wins)?.y ?? (below[0].y + below.at(-1).y) / 2;
    }
  }

  function draw() {
    const [left, top] = view.invert([0, 0]);
    const [right, bottom] = view.invert([element.clientWidth, element.clientHeight]);
    const inView = [], lines = ["", ""];
    for (const node of shown) {
      if (node.x > right + COLUMN || node.x + COLUMN < left) continue;
      const below = open(node);
      if (below.length && below[0].y < bottom && below.at(-1).y > top) {
        lines[0] += `M${node.x + COLUMN - 14} ${Math.max(top, below[0].y)}V${Math.min(bottom, below.at(-1).y)}`;
        lines[0] += `M${node.x + WIDE} ${node.y}H${node.x + COLUMN - 14}`;
      }
      if (node.y < top - ROW || node.y > bottom + ROW) continue;
      inView.push(node);
      if (node.above) lines[node.wins ? 1 : 0] += `M${node.x} ${node.y}h${node.wins ? WIDE - COLUMN : -14}`;
    }
    canvas.attr("transform", view);
    edges.attr("d", lines[0]);
    winning.attr("d", lines[1]);
    const groups = layer.selectAll(".node").data(inView, (node) => node.id).join(create);
    groups.attr("transform", (node) => `translate(${node.x} ${node.y})`);
    groups.classed("selected", (node) => node === selected).classed("match", (node) => matches.has(node));
    groups.select(".fold text").text((node) => (node.folded ? "+" : "−"));
    groups.select(".count").text((node) => (node.folded && node.size > 1 ? (node.size - 1).toLocaleString() : ""));
  }

  function create(entering) {
    const group = entering.append("g").attr("class", (node) => (node.error ? "node failed" : "node"));
    group.attr("data-id", (node) => node.id).on("click", (_, node) => choose(node));
    group.append("title").text((node) => node.label);
    group.append("rect").attr("class", "box").attr("y", -HIGH / 2).attr("width", WIDE).attr("height", HIGH).attr("rx", 5);
    group.append("path").attr("class", "mark")
      .attr("d", (node) => (node.error ? "M8 -6l12 12m0 -12l-12 12" : "M6 0a8 8 0 1 0 16 0a8 8 0 1 0 -16 0"))
      .style("fill", (node) => (node.score === null ? "none" : `color-mix(in oklab, var(--best) ${100 * merit.get(node.score)}%, var(--worst))`));
    group.append("text").attr("x", 28).attr("y", -3)
      .text((node) => `${node.id === run.best ? "★ " : ""}#${node.id}${node.error ? " · failed" : node.score === null ? "" : ` · ${brief(node.score, 3)}`}`);
    group.append("text").attr("class", "small").attr("x", 28).attr("y", 12)
      .text((node) => (node.label?.length > 18 ? `${node.label.slice(0, 17)}…` : node.label));
    const fold = group.filter((node) => node.children.length).append("g").attr("class", "fold");
    fold.attr("transform", `translate(${WIDE + 7})`).on("click", (event, node) => {
      event.stopPropagation();
      toggle(node);
    });
    fold.append("circle").attr("r", 8);
    fold.append("text").attr("text-anchor", "middle").attr("y", 4);
    fold.append("text").attr("class", "small count").attr("x", 12).attr("y", 4);
    return group;
  }

  // A bare wheel scrolls the page, as a reader expects.
  const zoom = lib.zoom().scaleExtent([SMALLEST, 3])
    .filter((event) => (event.type === "wheel" ? event.ctrlKey || event.metaKey : !event.button))
    .on("zoom", (event) => {
      view = event.transform;
      draw();
    });
  svg.call(zoom).on("dblclick.zoom", null);

  function rearrange(anchor, change) {
    const before = anchor.y;
    change();
    layOut();
    svg.call(zoom.translateBy, 0, before - anchor.y);
  }

  function toggle(node) {
    rearrange(node, () => (node.folded = !node.folded));
  }

  function fit(least = SMALLEST) {
    const width = shown.reduce((most, node) => Math.max(most, node.x), 0) + COLUMN;
    const height = shown.reduce((most, node) => Math.max(most, node.y), 0);
    const scale = Math.min(1.15, element.clientWidth / (width + 20), element.clientHeight / (height + ROW + 10));
    svg.call(zoom.scaleTo, Math.max(least, scale));
    const centre = scale < least ? selected ?? nodes[0] : null;
    const half = element.clientWidth / view.k / 2, fitsAcross = width <= 2 * half;
    const x = fitsAcross ? width / 2 - 10 : Math.max(half - 10, Math.min(width - half, centre.x + WIDE / 2));
    svg.call(zoom.translateTo, x, centre && height * view.k > element.clientHeight - ROW ? centre.y : height / 2);
  }

  function select(node) {
    selected = node;
    let hidden = false;
    for (let each = node.above; each; each = each.above) {
      hidden ||= each.folded;
      each.folded = false;
    }
    if (hidden) layOut();
    const [x, y] = view.apply([node.x, node.y]);
    const outside = x < 0 || x + WIDE * view.k > element.clientWidth || y < 20 || y > element.clientHeight - 20;
    if (outside) svg.call(zoom.translateTo, node.x + WIDE / 2, node.y);
    draw();
  }

  function neighbour(step) {
    const level = shown.filter((node) => node.depth === selected.depth);
    return level[level.indexOf(selected) + step];
  }

  const scaleBy = (factor) => svg.call(zoom.scaleBy, factor);
  const keys = {
    ArrowLeft: () => selected.above,
    ArrowRight: () => selected.children.find((child) => child.wins) ?? selected.children[0],
    ArrowUp: () => neighbour(-1),
    ArrowDown: () => neighbour(1),
    Home: () => nodes[0],
    End: () => nodes[run.best],
    " ": () => void toggle(selected),
    "+": () => void scaleBy(1.3),
    "-": () => void scaleBy(1 / 1.3),
  };
  element.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    const next = keys[event.key]();
    if (next) choose(next);
  });
  new ResizeObserver(draw).observe(element);
  layOut();

  return {
    select,
    fit,
    scaleBy,
    unfold: () => rearrange(selected, () => nodes.forEach((node) => (node.folded = false))),
    mark(found) {
      matches = new Set(found);
      draw();
    },
  };
}
