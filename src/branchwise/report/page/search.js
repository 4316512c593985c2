// Lists the nodes that match a search or a chosen cause, and steps through them.
function matchLine({ node, why, place, text = "" }, query) {
  const BEFORE = 16, AFTER = 160;
  const start = query && !why ? text.toLowerCase().indexOf(query) : -1, end = start + query.length;
  const excerpt = start < 0 ? text.slice(0, AFTER) : [
    start > BEFORE && "…", text.slice(Math.max(0, start - BEFORE), start), make("mark", "", text.slice(start, end)), text.slice(end, end + AFTER),
  ];
  const link = linkTo(node, [make("b", "", `#${node.id}`), " ", (why || place) && make("span", "quiet", `${why || place}: `), excerpt]);
  // The arrow keys, Previous and Next reach every match, so Tab passes the list.
  return make("li", "", Object.assign(link, { tabIndex: -1 }));
}

// Scrolls as little as possible to show these elements. If not all fit, the later ones are shown.
function bringIntoView(...elements) {
  for (const element of elements) element.scrollIntoView({ block: "nearest" });
}

function searchView(run, mark, visit) {
  const LISTED = 100;
  let filter = null, found = [], position = 0;
  const matchesIn = (nodes) => nodes.flatMap((node) => {
    const match = filter.match(node);
    return match ? [{ node, ...match }] : [];
  });

  function list() {
    const first = position - (position % LISTED), rest = found.length - first - LISTED;
    const lines = found.slice(first, first + LISTED).map((match) => matchLine(match, filter.query));
    lines[position - first]?.firstChild.setAttribute("aria-current", "true");
    const more = rest > 0 && Object.assign(make("button", "", `${rest.toLocaleString("en")} more`), { tabIndex: -1, onclick: () => moveTo(first + LISTED) });
    keepingPlace($("finding"), () => $("matches").replaceChildren(...lines, more ? make("li", "", more) : ""));
  }

  function tell() {
    const why = found[position]?.why, place = `${(position + 1).toLocaleString("en")} of ${found.length.toLocaleString("en")} found`;
    const status = !filter ? "" : !found.length ? "Nothing found." : why ? `${place}: ${why}` : place;
    $("finding").hidden = !filter;
    if ($("found").textContent !== status) $("found").textContent = status;
    $("previous").hidden = $("next").hidden = found.length < 2;
    $("chosen-cause").replaceChildren(filter?.cause ? make("span", "", "Cause: ", make("b", "", filter.cause.name)) : "");
    for (const button of $("causes").querySelectorAll("button")) {
      button.setAttribute("aria-pressed", Number(button.dataset.kind) === filter?.cause?.kinds[0]);
    }
    list();
  }

  // Scrolls the list to the current match, but not the page.
  function setPosition(place) {
    position = place;
    tell();
    const frame = $("matches"), { offsetTop = 0, offsetHeight = 0 } = frame.children[position % LISTED] ?? {};
    frame.scrollTop = Math.min(offsetTop, Math.max(frame.scrollTop, offsetTop + offsetHeight - frame.clientHeight));
  }

  function moveTo(place) {
    setPosition(found.length && (place + found.length) % found.length);
    if (found.length) visit(found[position].node);
  }

  // Stays on the `current` node, if that still matches.
  function keep(matches, current) {
    found = matches.sort((a, b) => a.rank - b.rank || a.node.id - b.node.id);
    position = Math.max(0, found.findIndex((match) => match.node === current));
    mark(found.map((match) => match.node));
  }

  function find(wanted) {
    filter = wanted;
    keep(filter ? matchesIn(run.nodes) : []);
    moveTo(0);
  }

  function clear() {
    const origin = $("causes").querySelector("[aria-pressed=true]") ?? $("search");
    $("search").value = "";
    find(null);
    origin.focus({ preventScroll: true });
  }

  function stepOnKey(event) {
    const arrows = event.target === $("search") ? { ArrowDown: 1, ArrowUp: -1 } : {};
    const step = { Enter: event.shiftKey ? -1 : 1, ...arrows }[event.key];
    if (!step || event.isComposing) return;
    event.preventDefault();
    moveTo(position + step);
  }

  $("search").oninput = () => {
    const typed = $("search").value.trim();
    find(typed ? textFilter(run, typed) : null);
    bringIntoView($("tree"), $("search"));
  };
  $("causes").onclick = (event) => {
    const button = event.target.closest("[data-kind]");
    if (!button) return;
    if (button.getAttribute("aria-pressed") === "true") return clear();
    $("search").value = "";
    find(causeFilter(causeWith(run, Number(button.dataset.kind))));
    bringIntoView($("tree"), button, $("finding"));
  };
  $("search").onkeydown = $("tree").onkeydown = stepOnKey;
  $("previous").onclick = () => moveTo(position - 1);
  $("next").onclick = () => moveTo(position + 1);
  $("clear").onclick = clear;
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && filter) clear();
    if (event.key !== "/" || event.target === $("search")) return;
    event.preventDefault();
    $("search").focus();
  });

  return {
    query: () => filter?.query ?? "",
    // Makes a node the current match, if the reader has reached it in another way.
    follow(node) {
      const place = found.findIndex((match) => match.node === node);
      if (place >= 0 && place !== position) setPosition(place);
    },
    // Takes in the nodes that are new or changed. A cause may also have gained or lost older ones.
    update(nodes) {
      if (!filter) return;
      const current = found[position]?.node, fresh = new Set(filter.cause ? run.nodes : nodes);
      if (filter.cause) filter = causeFilter(latestCause(run, filter.cause));
      keep([...found.filter((match) => !fresh.has(match.node)), ...matchesIn([...fresh])], current);
      tell();
    },
  };
}
