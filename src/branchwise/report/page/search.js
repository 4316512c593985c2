// Finds nodes by text, id or cause of failure, and steps through the matches.
function callHolds(call, query) {
  return [call.prompt, call.reply].some((text) => text.toLowerCase().includes(query));
}

function searchView(run, mark, visit) {
  const FIELDS = ["text", "label", "error", "feedback", "output", "diff", "reflection", "branch"];
  let test = null, query = "", found = [], position = 0;

  function tell() {
    const place = `${position + 1} of ${found.length.toLocaleString("en")} found`;
    $("found").textContent = !test ? "" : found.length ? place : "Nothing found.";
    $("previous").hidden = $("next").hidden = found.length < 2;
  }

  function move(step) {
    if (found.length) {
      position = (position + found.length + step) % found.length;
      visit(found[position]);
    }
    tell();
  }

  function find(wanted, first) {
    test = wanted;
    found = [...new Set([first ?? [], test ? run.nodes.filter(test) : []].flat())];
    position = 0;
    mark(found);
    move(0);
  }

  function holds(node) {
    return FIELDS.some((field) => node[field]?.toLowerCase().includes(query)) || callsOf(run, node).some((call) => callHolds(call, query));
  }

  $("search").oninput = () => {
    query = $("search").value.trim().toLowerCase();
    const [, hash, id] = query.match(/^(#?)(\d+)$/) ?? [];
    find(!query ? null : hash ? (node) => node.id === Number(id) : holds, run.nodes[Number(id)]);
  };
  $("search").onkeydown = $("tree").onkeydown = (event) => {
    if (event.key === "Enter") move(event.shiftKey ? -1 : 1);
  };
  $("previous").onclick = () => move(-1);
  $("next").onclick = () => move(1);
  $("causes").onclick = (event) => {
    const button = event.target.closest("[data-cause]");
    if (!button) return;
    const kinds = new Set(run.causes[button.dataset.cause]);
    query = $("search").value = "";
    find((node) => kinds.has(node.cause));
    $("tree").focus();
  };
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === $("search")) return;
    event.preventDefault();
    $("search").focus();
  });

  return {
    query: () => query,
    grow(nodes) {
      if (!test) return;
      found = found.concat(nodes.filter(test));
      mark(found);
      tell();
    },
  };
}
