// The view of one node, and the page's buttons.
const nodeView = document.querySelector("#node");

// Its evidence, its verdicts, and from every other table the rows that name it.
function showNode(host) {
  const back = element("a", { href: "#summary", className: "tool" }, "Whole report");
  nodeView.replaceChildren(element("h1", {}, `${host} `, back));
  if (!HOSTS.has(host)) {
    nodeView.append(element("p", {}, "This campaign has no node of that name."));
    return;
  }
  const name = wholeWord(host);
  let part;
  const within = (id) => grids.filter((grid) => grid.root.parentNode.id === id);
  for (const grid of new Set([...within("devices"), ...grids])) {
    const rows = grid.matching(grid.all, (column, text) => column.kind !== "number" && name.test(text));
    if (!rows.length || within("evidence").includes(grid)) continue;
    if (part !== grid.root.dataset.part) nodeView.append(element("h2", {}, (part = grid.root.dataset.part)));
    const copy = nodeView.appendChild(grid.root.cloneNode(true));
    const unwanted = `tbody, script, .cut${rows.length > 5 ? "" : ", input"}`;
    for (const each of copy.querySelectorAll(unwanted)) each.remove();
    for (const filter of copy.querySelectorAll("input")) filter.value = "";
    new Grid(copy, { columns: grid.columns, rows });
  }
  for (const evidence of document.querySelectorAll("main .evidence")) {
    if (evidence.dataset.host !== host) continue;
    const copy = evidence.cloneNode(true);
    for (const device of copy.querySelectorAll("[id]")) device.removeAttribute("id");
    nodeView.firstChild.after(copy);
  }
}

function followLink() {
  const [, host] = location.hash.match(/^#node=(.*)/) ?? [];
  const wasOnNode = !nodeView.hidden;
  nodeView.hidden = host === undefined;
  document.querySelector("main").hidden = !nodeView.hidden;
  if (host !== undefined) {
    showNode(decodeURIComponent(host));
    scrollTo(0, 0);
  } else if (wasOnNode) {
    document.getElementById(location.hash.slice(1))?.scrollIntoView();
  }
}
addEventListener("hashchange", followLink);
followLink();

// A long list of hosts wraps at its commas. Copying it still gives one line.
for (const list of document.querySelectorAll(".list code")) {
  list.replaceChildren(...list.textContent.split(/(?<=,)/).flatMap((piece) => [piece, element("wbr")]));
}

addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll(".more")) folded.open = true;
});

const lookup = document.querySelector("#lookup");
function lookUp(event) {
  event.preventDefault();
  const wanted = lookup[0].value.trim();
  const alike = [...HOSTS].filter((host) => host.toLowerCase().includes(wanted.toLowerCase()));
  if (wanted) location.hash = nodeLink(alike.length === 1 ? alike[0] : wanted);
}
lookup?.addEventListener("submit", lookUp);
lookup?.addEventListener("change", lookUp);

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-svg]")) {
    download(target.closest("figure").querySelector("img").src, `${target.dataset.svg}.svg`);
  } else if (target.matches("[data-copy]")) {
    // The clipboard's own interface is missing on a page that is served without TLS.
    getSelection().selectAllChildren(target.previousElementSibling);
    if (document.execCommand("copy")) target.textContent = "Copied";
  } else if (target.matches("[data-print]")) {
    print();
  }
});
