// Sorts tables, filters the pictures by class, and steps through them. It never writes markup.
"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const button = (text, action) => {
  const made = document.createElement("button");
  made.textContent = text;
  made.addEventListener("click", action);
  return made;
};
for (const hint of all(".scripted")) hint.hidden = false;

function sort(table, heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const each of all("th", table)) each.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const rows = [...table.tBodies[0].rows].map((row) => {
    const text = row.cells[heading.cellIndex].textContent.trim();
    return { row, text, value: parseFloat(text.replaceAll(",", "")) };
  });
  const byText = !heading.cellIndex || rows.every((each) => isNaN(each.value));
  const collator = new Intl.Collator(undefined, { numeric: true });
  // An undefined value comes last in either direction.
  rows.sort((a, b) =>
    byText ? sign * collator.compare(a.text, b.text) : isNaN(a.value) - isNaN(b.value) || sign * (a.value - b.value));
  table.tBodies[0].append(...rows.map((each) => each.row));
}
for (const heading of all(".sortable th")) {
  heading.replaceChildren(button(heading.textContent));
  heading.addEventListener("click", () => sort(heading.closest("table"), heading));
}

const filter = document.getElementById("class-filter");
function applyFilter() {
  const wanted = filter.value;
  document.body.classList.toggle("filtered", wanted !== "");
  for (const card of all(".card")) card.hidden = wanted !== "" && !card.dataset.classes.split(" ").includes(wanted);
  for (const none of all(".none")) none.hidden = !!none.parentNode.querySelector(".card:not([hidden])");
}
if (filter) {
  filter.hidden = false;
  filter.addEventListener("change", applyFilter);
  addEventListener("pageshow", applyFilter); // A reload may restore the choice.
  for (const cell of all("td[data-class]")) {
    cell.replaceChildren(button(cell.textContent, () => {
      filter.value = cell.dataset.class;
      applyFilter();
      document.querySelector(".card:not([hidden])").closest("section").scrollIntoView();
    }));
  }
}

let current = null;
const line = Object.assign(document.createElement("p"), { className: "case" });
const controls = [
  button("Previous", () => step(-1)),
  button("Next", () => step(1)),
  button("Hide boxes", () => {
    controls[2].textContent = document.body.classList.toggle("bare") ? "Show boxes" : "Hide boxes";
  }),
];
function step(by) {
  const cards = all(".card").filter((card) => card.offsetParent);
  const next = cards[cards.indexOf(current) + by];
  if (next) show(next);
}
function show(link) {
  document.querySelector("dialog[open]")?.close();
  current = link;
  link.focus({ preventScroll: true }); // Closing the picture then returns to this card.
  const dialog = document.getElementById(link.hash.slice(1));
  const heading = link.closest("section").querySelector("h2, h3")?.firstChild.textContent.trim();
  const [title, text] = all("b, .text", link);
  const about = [title?.lastChild.textContent.trim(), text?.textContent].filter(Boolean).join(": ");
  line.textContent = title ? `${heading}, no. ${title.firstChild.textContent}. ${about}` : "";
  dialog.querySelector("header div").append(line);
  dialog.querySelector(".close").before(...controls);
  for (const old of all(".focus, .lent")) old.remove();
  for (const picture of link.dataset.window ? all("figure svg", dialog) : []) {
    const [x, y, width, height] = link.dataset.window.split(" ");
    const shade = document.createElementNS(picture.namespaceURI, "path");
    shade.setAttribute("class", "focus");
    shade.setAttribute("d", `M-9999-9999H9999V9999H-9999zM${x} ${y}h${width}v${height}H${x}z`);
    picture.firstElementChild.after(shade);
    // A label error may rest on a detection below the threshold, which the whole image does not show.
    for (const path of all("path.label, path.model", link)) {
      picture.querySelector(".marks").appendChild(path.cloneNode()).classList.add("lent");
    }
  }
  dialog.showModal();
  controls[1].focus();
}
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#image-'], a.close");
  const open = document.querySelector("dialog[open]");
  if (link && !link.matches(".close")) {
    event.preventDefault();
    show(link);
  } else if (open && (link || event.target === open)) {
    const box = open.getBoundingClientRect();
    const inside = event.x > box.left && event.x < box.right && event.y > box.top && event.y < box.bottom;
    event.preventDefault();
    if (link || !inside) open.close();
  }
});
document.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && document.querySelector("dialog[open]")) step(by);
});
