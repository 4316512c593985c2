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
  const wanted = () => (linkedId() === undefined ? held ?? mainNode(run) : linked());
  let selected = null, held = null, wasPassing = false;

  function show() {
    selected = wanted() ?? null;
    tree.select(selected);
    search.follow(selected);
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

  function showLegend(nodes) {
    $("best-key").hidden = run.best === null;
    $("path-key").hidden = run.winners.size < 2;
    $("merge-key").hidden &&= nodes.every((node) => node.also === undefined);
    $("bound-key").hidden &&= nodes.every((node) => !node.breaks);
  }

  function update({ added, changed }, bestHasChanged) {
    const fresh = [...changed, ...added];
    search.update(fresh);
    $("to-causes").hidden = !run.causes.length;
    if (!fresh.length && !bestHasChanged) return;
    tree.update(added, changed);
    if (!selected || wanted() !== selected || changed.includes(selected)) show();
    else if (bestHasChanged) $("node").querySelector("h2").replaceWith(titleOf(run, selected));
    if (linkedId() === undefined && !held) tree.fitUnlessMoved();
    if (bestHasChanged || changed.length) showPath(run);
    if (run.live) showLatest(run);
    showLegend(fresh);
    plot();
  }

  function followLink() {
    wasPassing = false;
    show();
    if (linkedId() !== undefined) reveal();
  }

  function goTo(part, control) {
    part.scrollIntoView();
    control.focus({ preventScroll: true });
  }

  addEventListener("hashchange", followLink);
  // A link to the node that the address names already changes no hash.
  addEventListener("click", (event) => {
    if (event.target.closest("a")?.getAttribute("href") !== location.hash || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    followLink();
  });
  for (const kind of ["pointerdown", "keydown", "wheel"]) {
    $("explore").addEventListener(kind, () => (held ??= selected), { capture: true, passive: true });
  }
  $("to-causes").onclick = () => goTo($("causes"), $("causes").querySelector("button"));
  $("to-tree").onclick = () => goTo($("explore"), $("tree"));
  $("zoom-in").onclick = () => tree.scaleBy(1.3);
  $("zoom-out").onclick = () => tree.scaleBy(1 / 1.3);
  $("fit").onclick = tree.fit;
  $("unfold").onclick = tree.unfold;

  $("searched").hidden = $("to-tree").hidden = false;
  update({ added: run.nodes, changed: [] }, true);
  tree.fitUnlessMoved();
  if (linkedId() !== undefined) reveal();
  new ResizeObserver(plot).observe($("chart"));
  return update;
}

(() => {
  const data = JSON.parse($("data").textContent), run = runOf(data);
  let update = null;

  function applyUpdate(news) {
    const before = run.best, nodes = takeIn(run, news);
    replaceParts(news.parts ?? {});
    $("conversation")?.update();
    if (!news.facts) return;
    document.title = run.title;
    if (update) update(nodes, run.best !== before);
    else if (run.nodes.length) update = explore(run);
  }

  rememberTheme();
  addCopyButtons(document);
  applyUpdate(data.news);
  if (run.live) follow(run, applyUpdate);
})();
