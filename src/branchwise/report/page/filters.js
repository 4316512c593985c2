// Decides which nodes match a search or a cause of failure. A filter's `match` returns nothing, or
// the node's rank among the matches and the text that matched.
function callHolds(call, query) {
  return textsOfCall(call).some((text) => text.toLowerCase().includes(query));
}

function textsOfCall(call) {
  return [call.prompt, call.reply];
}

// Ranks an equal state first, then the node with that id, then the nodes that hold the text.
function textFilter(run, typed) {
  const FIELDS = { text: "", error: "error", feedback: run.titles.feedback.toLowerCase(), label: "", output: "output", diff: "diff", reflection: "critic", branch: "branch" };
  const query = typed.toLowerCase(), spelling = spellingOf(typed), [, hash, id] = typed.match(/^(#?)(\d+)$/) ?? [];
  const holds = (text) => text?.toLowerCase().includes(query);

  function match(node) {
    const byId = node.id === Number(id) && { rank: 1, why: "by id", text: node.label };
    if (hash) return byId;
    if (node.text && (node.spelling ??= spellingOf(node.text)) === spelling) return { rank: 0, why: `equal ${run.titles.state.toLowerCase()}`, text: node.text };
    if (byId) return byId;
    const field = Object.keys(FIELDS).find((name) => holds(node[name]));
    if (field) return { rank: 2, place: FIELDS[field], text: node[field] };
    const text = callsOf(run, node).flatMap(textsOfCall).find(holds);
    return text && { rank: 2, place: "conversation", text };
  }

  return { query, match };
}

// Returns the cause that a kind of failure belongs to at present.
function causeWith(run, kind) {
  return run.causes.find((cause) => cause.kinds.includes(kind));
}

function causeFilter(cause) {
  const kinds = new Set(cause.kinds);
  return { query: "", cause, match: (node) => kinds.has(node.cause) && { rank: 0, text: node.label } };
}

// Follows a cause as the run goes on. Its name changes when similar failures join it, and it is no
// longer listed once all its failures have been evaluated again.
function latestCause(run, earlier) {
  return run.causes.find((cause) => cause.name === earlier.name) ?? causeWith(run, earlier.kinds[0]) ?? earlier;
}
