// Long-polls the server for updates, and passes each to `onUpdate`.
async function follow(seen, onUpdate) {
  const pause = (seconds) => new Promise((resume) => setTimeout(resume, 1000 * seconds));
  const GONE = "This page has lost its server, and no longer follows the run. Run `branchwise show --web` again, and open its new address.";

  async function ask() {
    try {
      const answer = await fetch(`news${location.search}&seen=${seen}`);
      if (answer.ok) return await answer.json();
      return { fault: answer.status === 503 ? await answer.text() : GONE };
    } catch {
      return { fault: GONE };
    }
  }

  for (;;) {
    // A browser gives one server six connections, which hidden tabs must not use up.
    while (document.hidden) await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
    const news = await ask(), fault = news.fault ?? "";
    if (news.reload) return location.reload();
    if ($("contact").textContent !== fault) $("contact").textContent = fault;
    if (!fault) {
      seen = news.seen;
      onUpdate(news);
    }
    await pause(fault ? 3 : 0.25);
  }
}
