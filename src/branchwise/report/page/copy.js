// Lets the reader copy the texts that the server has marked with `data-text`.
function addCopyButtons(part) {
  for (const element of part.querySelectorAll("[data-text]")) {
    const { text, title } = element.dataset, whole = JSON.parse(text), button = copyButton(whole, title);
    if (element.tagName === "CODE") {
      element.after(button);
      continue;
    }
    const shown = element.textContent;
    const remark = isCut(whole) ? "Its middle was too long to keep." : isCut(shown) && "Shortened here; the copy is whole.";
    element.before(heading(title, remark && make("span", "quiet", remark), !isCut(whole) && button));
    if (element.className === "diff") element.replaceChildren(make("div", "", diffLines(shown)));
    element.tabIndex = 0;
  }
}
