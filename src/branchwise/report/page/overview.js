// Draws a tree that is too large for boxes as dots, stretched to fill its frame in both directions.
function drawOverview(group, run, shown, { selected, matches, choose }) {
  const MARGIN = 16, { clientWidth: width, clientHeight: height } = group.node().ownerSVGElement;
  const stretched = (axis, size) => lib.scaleLinear([0, shown.reduce((most, node) => Math.max(most, node[axis]), 0)], [MARGIN, size - MARGIN]);
  const x = stretched("x", width), y = stretched("y", height);
  const place = (node) => [Math.round(x(node.x)), Math.round(y(node.y))];

  function drawEdges(className, nodes) {
    const lines = new Set(nodes.filter((node) => node.above).map((node) => `M${place(node.above)}L${place(node)}`));
    group.append("path").attr("class", className).attr("d", [...lines].join(""));
  }

  group.append("rect").attr("width", width).attr("height", height).attr("fill", "transparent");
  drawEdges("edges", shown);
  drawMarks(group, "matches", shown.filter((node) => matches.has(node)), place, "h0");
  drawMarks(group, "scored", shown.filter((node) => !node.error), place, "h0");
  drawMarks(group, "failures", shown.filter((node) => node.error), place, "h0");
  drawEdges("edges winning", shown.filter((node) => run.winners.has(node)));
  drawMarks(group, "chosen", selected?.isShown ? [selected] : [], place, "m-7 0a7 7 0 1 0 14 0a7 7 0 1 0 -14 0");
  chooseOnClick(group, shown, place, choose);
}
