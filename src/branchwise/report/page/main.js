(() => {
  const $ = (id) => document.getElementById(id);
  $("theme").onclick = () => {
    const style = document.documentElement.style;
    const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = dark ? "light" : "dark";
  };

  const run = JSON.parse($("data").textContent), { nodes } = run;
  if (!nodes.length) return;
  nodes.forEach((node, id) => {
    const above = nodes[node.parent];
    Object.assign(node, { id, above, children: [], size: 1, depth: above ? above.depth + 1 : 0 });
    above?.children.push(node);
  });
  for (const node of nodes.toReversed()) if (node.above) node.above.size += node.size;

  const tree = treeView(run, $("tree"), choose);
  const linked = () => nodes[location.hash.match(/^#node-(\d+)$/)?.[1]];
  const reveal = () => $("node").scrollIntoView({ block: "nearest" });
  function show(node) {
    tree.select(node);
    showNode(run, node, $("node"));
  }
  function choose(node) {
    history.replaceState(null, "", `#node-${node.id}`);
    show(node);
  }
  addEventListener("hashchange", () => {
    if (!linked()) return;
    show(linked());
    reveal();
  });

  let found = [], position = 0;
  function visit() {
    $("found").textContent = `${position + 1} of ${found.length.toLocaleString()} found. Enter goes to the next.`;
    choose(found[position]);
  }
  function find(test) {
    found = test ? nodes.filter(test) : [];
    position = 0;
    tree.mark(found);
    $("found").textContent = test ? "Nothing found." : "";
    if (found.length) visit();
  }
  function next(event) {
    if (event.key !== "Enter" || !found.length) return;
    position = (position + (event.shiftKey ? found.length - 1 : 1)) % found.length;
    visit();
  }
  $("search").oninput = () => {
    const query = $("search").value.trim().toLowerCase();
    const fields = ["text", "label", "error", "feedback", "output", "diff", "reflection"];
    const holds = (node) => fields.some((field) => node[field]?.toLowerCase().includes(query));
    find(query && (/^#\d+$/.test(query) ? (node) => `#${node.id}` === query : holds));
  };
  $("search").onkeydown = $("tree").onkeydown = next;
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === $("search")) return;
    event.preventDefault();
    $("search").focus();
  });
  for (const button of document.querySelectorAll("[data-cause]")) {
    button.onclick = () => {
      $("search").value = "";
      find((node) => node.cause === Number(button.dataset.cause));
      $("tree").focus();
    };
  }
  $("zoom-in").onclick = () => tree.scaleBy(1.3);
  $("zoom-out").onclick = () => tree.scaleBy(1 / 1.3);
  $("fit").onclick = () => tree.fit();
  $("unfold").onclick = tree.unfold;

  show(linked() ?? nodes[run.best ?? Math.min(1, nodes.length - 1)]);
  tree.fit(0.75);
  if (linked()) reveal();
  const pick = (node) => {
    choose(node);
    reveal();
  };
  new ResizeObserver(() => drawChart(run, $("chart"), $("chart-key"), pick)).observe($("chart").parentElement);
})();
