function rememberTheme() {
  const KEY = "branchwise-theme", { style } = document.documentElement;
  // A browser may deny local storage to a page that was opened as a file.
  const stored = (use) => {
    try {
      return use(localStorage);
    } catch {
      return null;
    }
  };
  style.colorScheme = stored((storage) => storage.getItem(KEY)) ?? "";
  $("theme").onclick = () => {
    const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = dark ? "light" : "dark";
    stored((storage) => storage.setItem(KEY, style.colorScheme));
  };
}

// Sets up the tree, the plots and the search. The URL's hash names the selected node. Without one,
// the page follows the best node until the reader interacts with it.
function explore(run) {
  const tree = treeView(run, $("tree"), choose), drawScatter = scatterView(run, pick);
  const search = searchView(run, tree.mark, (node) => choose(node, { inPassing: true }));
  const linkedId = () => location.hash.match(/^#node-(.*)$/)?.[1];
  const linked = () => (/^\d+$/.test(linkedId()) ? run.nodes[Number(linkedId())] : undefined);
  const wanted = () => (linkedId() === undefined ? held ?? run.nodes[run.best ?? Math.min(1, run.nodes.length - 1)] : linked());
  let selected = null, held = null, wasPassing = false;

  function show() {
    selected = wanted() ?? null;
    tree.select(selected);
    if (selected) return showNode(run, selected, search.query());
    const best = run.best !== null && [" The best is ", linkTo(run.nodes[run.best]), "."];
    const missing = make("h2", "", `This run has no node ${linkedId()}`);
    $("node").replaceChildren(missing, make("p", "", `Its nodes are 0 to ${run.nodes.length - 1}.`, best));
  }

  // A series of moves by key or by search is one step for the Back button.
  function choose(node, { inPassing = false } = {}) {
    const replaces = (inPassing && wasPassing) || node === linked();
    history[replaces ? "replaceState" : "pushState"](null, "", `#node-${node.id}`);
    wasPassing = inPassing;
    show();
  }

  function reveal() {
    $("node").focus({ preventScroll: true });
    $("node").scrollIntoView({ block: "nearest" });
  }

  function pick(node) {
    choose(node);
    reveal();
  }

  function plot() {
    drawChart(run, pick);
    drawScatter();
  }

  function grow(added, bestHasChanged) {
    tree.grow(added);
    search.grow(added);
    if (!selected || wanted() !== selected) show();
    else if (bestHasChanged) $("node").querySelector("h2").replaceWith(titleOf(run, selected));
    if (linkedId() === undefined && !held) tree.fitUnlessMoved();
    if (bestHasChanged) showPath(run);
    if (run.live) showLatest(run);
    $("merge-key").hidden &&= added.every((node) => node.also === undefined);
    $("bound-key").hidden &&= added.every((node) => !node.breaks);
    plot();
  }

  addEventListener("hashchange", () => {
    wasPassing = false;
    show();
    if (linkedId() !== undefined) reveal();
  });
  for (const kind of ["pointerdown", "keydown", "wheel"]) {
    $("explore").addEventListener(kind, () => (held ??= selected), { capture: true, passive: true });
  }
  $("zoom-in").onclick = () => tree.scaleBy(1.3);
  $("zoom-out").onclick = () => tree.scaleBy(1 / 1.3);
  $("fit").onclick = tree.fit;
  $("unfold").onclick = tree.unfold;

  $("searched").hidden = false;
  grow(run.nodes, true);
  tree.fitUnlessMoved();
  if (linkedId() !== undefined) reveal();
  new ResizeObserver(plot).observe($("chart"));
  return grow;
}

(() => {
  const data = JSON.parse($("data").textContent), run = runOf(data);
  let grow = null;

  function applyUpdate(news) {
    const before = run.best, added = takeIn(run, news);
    replaceParts(news.parts ?? {});
    if (news.facts) document.title = run.title;
    if (!grow && added.length) grow = explore(run);
    else if (added.length || run.best !== before) grow(added, run.best !== before);
  }

  rememberTheme();
  addCopyButtons(document);
  applyUpdate(data.news);
  if (run.live) follow(run.live, applyUpdate);
})();
