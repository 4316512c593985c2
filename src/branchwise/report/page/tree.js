// Draws the tree from left to right. Only the visible part is drawn, so a large tree stays fast.
function treeView(run, element, choose) {
  const ROW = 44, COLUMN = 184, WIDE = 144, HIGH = 36, SMALLEST = 0.12, LEGIBLE = 0.75, UNFOLDED = 300;
  const { nodes } = run;
  const svg = lib.select(element), canvas = svg.append("g");
  const edges = canvas.append("path").attr("class", "edges");
  const winning = canvas.append("path").attr("class", "edges winning");
  const merging = canvas.append("path").attr("class", "edges merging");
  const layer = canvas.append("g"), overview = svg.append("g").attr("class", "overview"), merges = [];
  let shown = [], selected = null, matches = new Set(), view = lib.zoomIdentity, scores = [], isMoved = false;
  let mainLine = new Set(), isOverview = false;

  const open = (node) => (node.folded ? [] : node.children);
  const wins = (node) => run.winners.has(node);
  // Of two winning children, picks the one on the best node's path of first parents.
  const heir = (nodes) => nodes.find((node) => mainLine.has(node)) ?? nodes.find(wins);

  // Colours a node by rank, so that one outlier does not wash out every other colour.
  function colourOf({ score }) {
    if (score === null) return "none";
    let low = 0;
    for (let high = scores.length - 1; low < high; ) {
      const middle = (low + high) >> 1;
      if (scores[middle] < score) low = middle + 1;
      else high = middle;
    }
    const rank = scores.length > 1 ? low / (scores.length - 1) : 0.5;
    return `color-mix(in oklab, var(--best) ${100 * (run.maximize ? rank : 1 - rank)}%, var(--worst))`;
  }

  function layOut() {
    for (const node of shown) node.isShown = false;
    shown = [];
    let row = 0;
    for (const pending = [nodes[0]]; pending.length; ) {
      const node = pending.pop();
      shown.push(node);
      node.isShown = true;
      node.x = node.depth * COLUMN;
      if (!open(node).length) node.y = ROW * row++;
      for (let i = open(node).length; i--; ) pending.push(node.children[i]);
    }
    for (const node of shown.toReversed()) {
      const below = open(node);
      // Level with its winning child, so that the winning path is one straight line.
      if (below.length) node.y = heir(below)?.y ?? (below[0].y + below.at(-1).y) / 2;
    }
  }

  function draw() {
    overview.selectAll("*").remove();
    canvas.attr("display", isOverview ? "none" : null);
    $("overview-key").hidden = !isOverview;
    if (isOverview) drawOverview(overview, run, shown, { selected, matches, choose: zoomInOn });
    else drawBoxes();
  }

  function zoomInOn(node) {
    isOverview = false;
    svg.call(zoom.translateTo, node.x + WIDE / 2, node.y);
    choose(node);
  }

  function drawBoxes() {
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
      if (node.above) lines[0] += `M${node.x} ${node.y}h-14`;
      if (node.above && wins(node)) lines[1] += `M${node.x} ${node.y}h-14V${node.above.y}H${node.above.x + WIDE}`;
    }
    merging.attr("d", merges.filter((node) => node.isShown && nodes[node.also].isShown).map(mergeLine).join(""));
    canvas.attr("transform", view);
    edges.attr("d", lines[0]);
    winning.attr("d", lines[1]);
    const groups = layer.selectAll(".node").data(inView, (node) => node.id).join(create);
    groups.attr("transform", (node) => `translate(${node.x} ${node.y})`);
    groups.classed("selected", (node) => node === selected).classed("match", (node) => matches.has(node));
    groups.classed("leaf", (node) => !node.children.length);
    groups.select(".mark").style("fill", colourOf);
    groups.select(".name").text((node) => `${node.id === run.best ? "★ " : ""}#${node.id}${node.error ? " · failed" : node.score === null ? "" : ` · ${shortNumber(node.score, 3)}`}`);
    groups.select(".fold text").text((node) => (node.folded ? "+" : "−"));
    groups.select(".count").text((node) => (node.folded && node.size > 1 ? (node.size - 1).toLocaleString() : ""));
  }

  function mergeLine(node) {
    const from = nodes[node.also], x = from.x + WIDE, edge = node.y + (from.y < node.y ? -HIGH : HIGH) / 2;
    return `M${x} ${from.y}C${x + 50} ${from.y} ${node.x + 40} ${from.y === node.y ? edge + ROW : from.y} ${node.x + 40} ${edge}`;
  }

  function create(entering) {
    const group = entering.append("g").attr("class", (node) => (node.error ? "node failed" : "node"));
    group.classed("breaks", (node) => node.breaks).attr("data-id", (node) => node.id).on("click", (_, node) => choose(node));
    group.append("title").text((node) => node.label);
    group.append("rect").attr("class", "box").attr("y", -HIGH / 2).attr("width", WIDE).attr("height", HIGH).attr("rx", 5);
    group.append("path").attr("class", "mark")
      .attr("d", (node) => (node.error ? "M8 -6l12 12m0 -12l-12 12" : "M6 0a8 8 0 1 0 16 0a8 8 0 1 0 -16 0"));
    group.append("text").attr("class", "name").attr("x", 28).attr("y", -3);
    group.append("text").attr("class", "small").attr("x", 28).attr("y", 12)
      .text((node) => (node.label?.length > 18 ? `${node.label.slice(0, 17)}…` : node.label));
    const fold = group.append("g").attr("class", "fold");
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
    .filter((event) => (event.type === "wheel" ? event.ctrlKey || event.metaKey : !event.button && !isOverview))
    .on("zoom", (event) => {
      view = event.transform;
      if (event.sourceEvent) [isMoved, isOverview] = [true, false];
      draw();
    });
  svg.call(zoom).on("dblclick.zoom", null);

  function rearrange(anchor, change) {
    const before = anchor.y;
    change();
    layOut();
    svg.call(zoom.translateBy, 0, (before ?? anchor.y) - anchor.y);
  }

  // What the reader is looking at stays where it is.
  function update(added, changed) {
    layer.selectAll(".node").filter((node) => changed.includes(node)).remove();
    rearrange(selected ?? nodes[0], () => {
      for (const node of added) {
        node.folded = nodes.length > UNFOLDED && node.id > 0;
        if (node.also !== undefined) merges.push(node);
      }
      for (const node of run.winners) if (!node.hasWon) Object.assign(node, { hasWon: true, folded: false });
      mainLine = new Set();
      for (let node = nodes[run.best]; node; node = node.above) mainLine.add(node);
      for (const node of nodes) node.size = 1;
      for (const node of nodes.toReversed()) if (node.above) node.above.size += node.size;
      scores = Float64Array.from(new Set(nodes.map((node) => node.score).filter((score) => score !== null))).sort();
    });
  }

  function toggle(node) {
    rearrange(node, () => (node.folded = !node.folded));
  }

  // Returns whether the whole tree fits at a scale of at least `least`.
  function fit(least) {
    const width = shown.reduce((most, node) => Math.max(most, node.x), 0) + COLUMN;
    const height = shown.reduce((most, node) => Math.max(most, node.y), 0);
    const scale = Math.min(1.15, element.clientWidth / (width + 20), element.clientHeight / (height + ROW + 10));
    svg.call(zoom.scaleTo, Math.max(least, scale));
    const centre = scale < least ? selected ?? nodes[0] : null;
    const half = element.clientWidth / view.k / 2, fitsAcross = width <= 2 * half;
    const x = fitsAcross ? width / 2 - 10 : Math.max(half - 10, Math.min(width - half, centre.x + WIDE / 2));
    svg.call(zoom.translateTo, x, centre && height * view.k > element.clientHeight - ROW ? centre.y : height / 2);
    return !centre;
  }

  // Behind an overview the boxes stay legible, ready for the reader to zoom in.
  function fitAll() {
    isMoved = true;
    isOverview = !fit(SMALLEST);
    if (isOverview) fit(LEGIBLE);
  }

  function select(node) {
    selected = node;
    if (!node) return draw();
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

  function scaleBy(factor) {
    isMoved = true;
    isOverview &&= factor < 1;
    if (!isOverview) svg.call(zoom.scaleBy, factor);
  }

  const keys = {
    ArrowLeft: () => selected.above,
    ArrowRight: () => heir(selected.children) ?? selected.children[0],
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
    const next = selected ? keys[event.key]() : nodes[0];
    if (next) choose(next, { inPassing: true });
  });
  new ResizeObserver(draw).observe(element);

  return {
    select,
    update,
    scaleBy,
    fit: fitAll,
    fitUnlessMoved: () => isMoved || fit(LEGIBLE),
    unfold: () => rearrange(selected ?? nodes[0], () => nodes.forEach((node) => (node.folded = false))),
    mark(found) {
      matches = new Set(found);
      draw();
    },
  };
}
