// Updates the parts around the tree: the server-rendered HTML, and the two lists of nodes.

// Keeps the reader's focus, scroll position and open lists across the update.
function keepingPlace(part, change) {
  const all = (selector) => [...part.querySelectorAll(selector)];
  const stops = "a, button, summary, [tabindex]", scrollers = "pre, ol, ul, .wide";
  const name = (details) => details.firstElementChild.textContent.replace(/[\d,]+/g, "");
  const focused = document.activeElement, focus = all(stops).indexOf(focused);
  const open = new Map(all("details").map((details) => [name(details), details.open]));
  const scrolls = all(scrollers).map((element) => [element.scrollLeft, element.scrollTop]);
  change();
  for (const details of all("details")) details.open = open.get(name(details)) ?? details.open;
  all(scrollers).forEach((element, place) => scrolls[place] && element.scrollTo(...scrolls[place]));
  // An element with an id keeps the focus even if it has changed places.
  if (focus >= 0) ($(focused.id) ?? all(stops)[focus])?.focus({ preventScroll: true });
}

const partsShown = new Map();

// The server has escaped this HTML, as it has the page's own.
function replaceParts(parts) {
  for (const [id, html] of Object.entries(parts)) {
    if (partsShown.get(id) === html) continue;
    partsShown.set(id, html);
    keepingPlace($(id), () => {
      $(id).innerHTML = html;
      addCopyButtons($(id));
    });
  }
}

function showPath(run) {
  const ENDS = 250, path = [...run.winners].sort((a, b) => a.id - b.id), hidden = path.length - 2 * ENDS;
  const lines = (nodes) => nodes.map((node) => {
    const line = lineOf(node), parents = parentsOf(run, node).map((parent) => `#${parent.id}`);
    if (parents.length > 1) line.append(` · from ${parents.join(" and ")}`);
    return line;
  });
  const middle = () => make("li", "", folded(`${counted(hidden, "node")} in between`, () => make("ol", "bare", lines(path.slice(ENDS, -ENDS)))));
  const items = hidden > 0 ? [lines(path.slice(0, ENDS)), middle(), lines(path.slice(-ENDS))] : lines(path);
  const content = path.length > 1 ? [make("h2", "", "The winning path"), make("ol", "bare", items)] : [];
  keepingPlace($("path"), () => $("path").replaceChildren(...content));
}

function showLatest(run) {
  const lines = run.nodes.slice(-5).reverse().map(lineOf);
  keepingPlace($("latest"), () => $("latest").replaceChildren(make("h2", "", "Latest"), make("ul", "bare", lines)));
}
