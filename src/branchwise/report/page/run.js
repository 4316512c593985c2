// Holds the run's data. A saved page gets one update, and a live page gets a stream of them.
function runOf({ news, ...settings }) {
  return { ...settings, nodes: [], callsOf: new Map(), steps: new Set(), metrics: new Set(), winners: new Set(), best: null };
}

function takeIn(run, news) {
  const first = run.nodes.length;
  for (const node of news.nodes) {
    const above = run.nodes[node.parent];
    Object.assign(node, { id: run.nodes.length, above, children: [], depth: above ? above.depth + 1 : 0 });
    node.metrics &&= new Map(node.metrics);
    node.cases &&= new Map(node.cases);
    for (const name of node.metrics?.keys() ?? []) run.metrics.add(name);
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
  return run.nodes.slice(first);
}

function parentsOf(run, node) {
  return [node.above, run.nodes[node.also]].filter(Boolean);
}

// The nodes of a step share its calls. The root also has those of steps that have no node.
function callsOf(run, node) {
  if (node.id) return run.callsOf.get(node.step) ?? [];
  return [...run.callsOf].flatMap(([step, calls]) => (step && run.steps.has(step) ? [] : calls));
}
