// Holds the run's data. A saved page gets one update, and a live page gets a stream of them.
function runOf({ news, ...settings }) {
  return { ...settings, nodes: [], callsOf: new Map(), steps: new Set(), metrics: new Set(), winners: new Set(), best: null };
}

// Gives a node the fields of its row, in place of those of an earlier row.
function fillNode(run, node, row) {
  for (const name of Object.keys(node.row ?? {})) delete node[name];
  Object.assign(node, row, { row });
  node.metrics &&= new Map(node.metrics);
  node.cases &&= new Map(node.cases);
  for (const name of node.metrics?.keys() ?? []) run.metrics.add(name);
  return node;
}

// Returns the nodes that are new, and those that were evaluated again.
function takeIn(run, news) {
  const first = run.nodes.length;
  const changed = Object.entries(news.changed ?? {}).map(([id, row]) => fillNode(run, run.nodes[id], row));
  for (const row of news.nodes) {
    const above = run.nodes[row.parent];
    const node = fillNode(run, { id: run.nodes.length, above, children: [], depth: above ? above.depth + 1 : 0 }, row);
    above?.children.push(node);
    run.steps.add(node.step);
    run.nodes.push(node);
  }
  for (const call of news.calls) {
    if (!run.callsOf.has(call.step)) run.callsOf.set(call.step, []);
    run.callsOf.get(call.step).push(call);
  }
  Object.assign(run, news.facts);
  // Iterating a Set also visits the items that are added meanwhile.
  run.winners = new Set(run.best === null ? [] : [run.nodes[run.best]]);
  for (const node of run.winners) for (const parent of parentsOf(run, node)) run.winners.add(parent);
  return { added: run.nodes.slice(first), changed };
}

// Picks the node to show first: the best, or else the attempt that came closest, or else the first.
function mainNode(run) {
  if (run.best !== null) return run.nodes[run.best];
  const scored = run.nodes.filter((node) => node.id && node.score !== null && !node.breaks);
  const better = (a, b) => ((run.maximize ? b.score > a.score : b.score < a.score) ? b : a);
  return scored.length ? scored.reduce(better) : run.nodes[1] ?? run.nodes[0];
}

function parentsOf(run, node) {
  return [node.above, run.nodes[node.also]].filter(Boolean);
}

// The nodes of a step share its calls. The root also has those of steps that have no node.
function callsOf(run, node) {
  if (node.id) return run.callsOf.get(node.step) ?? [];
  return [...run.callsOf].flatMap(([step, calls]) => (step && run.steps.has(step) ? [] : calls));
}
