const $ = (id) => document.getElementById(id);
const isCoronary = (label) => data.coronary.includes(label);
const APART = { aorta: "Aorta", aortic_valve: "Aortic valve", mitral: "Mitral annulus" };
const colour = (label) => `var(--${isCoronary(label) || label in APART ? label : "rejected"})`;
const isDoubtful = (lesion) => Math.abs(lesion.probability - 0.5) < data.sure - 0.5;
const [width, height] = data.size.map((pixels, axis) => pixels * data.pixel_mm[axis]);
const labels = data.lesions.map((lesion) => lesion.label);
const rank = (lesion) => (isDoubtful(lesion) ? 0 : isCoronary(lesion.label) ? 1 : lesion.label in APART ? 3 : 2);
const order = [...labels.keys()].sort((a, b) => rank(data.lesions[a]) - rank(data.lesions[b]));
let saved = labels.join(), chosen = order[0], level = 0;

function add(parent, name, attributes = {}, text = "") {
  const inSvg = name === "svg" || parent instanceof SVGElement;
  const element = inSvg ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Fragments that touch form one piece if both are coronary, or neither is, exactly as in scoring.
function scores() {
  const parent = [...data.fragments.keys()];
  const root = (i) => (parent[i] === i ? i : (parent[i] = root(parent[i])));
  const side = (i) => isCoronary(labels[data.fragments[i].lesion]);
  for (const [a, b] of data.joins) if (side(a) === side(b)) parent[root(a)] = root(b);
  const pixels = parent.map(() => 0), peak = parent.map(() => 0), out = labels.map(() => 0);
  data.fragments.forEach((fragment, i) => {
    pixels[root(i)] += fragment.pixels;
    peak[root(i)] = Math.max(peak[root(i)], fragment.peak);
  });
  data.fragments.forEach((fragment, i) => {
    const weight = 1 + data.weight_steps.filter((step) => peak[root(i)] >= step).length;
    if (pixels[root(i)] >= data.min_pixels) out[fragment.lesion] += fragment.pixels * weight * data.per_pixel;
  });
  return out;
}

function showTotals() {
  const agatston = scores();
  const sum = (wanted, value) => labels.reduce((total, label, i) => total + (wanted.includes(label) ? value(i) : 0), 0);
  const score = (wanted) => sum(wanted, (i) => agatston[i]);
  const total = score(data.coronary), rounded = Number(total.toFixed(6));
  const grade = (total > 0) + data.drs_limits.filter((limit) => rounded >= limit).length;
  const calcified = data.coronary.filter((name) => score([name]) > 0);
  $("total").textContent = total.toFixed(1);
  $("category").textContent = 1 + data.category_limits.filter((limit) => rounded > limit).length;
  $("drs").textContent = `A${grade}` + (grade && !calcified.includes("coronary") ? `/N${calcified.length}` : "");
  $("arteries").replaceChildren();
  const rows = data.coronary.filter((name) => name !== "coronary" || labels.includes(name)).map((name) => [name, [name]]);
  for (const [name, wanted] of [...rows, ["Total", data.coronary], ...Object.keys(APART).map((name) => [name, [name]])]) {
    const row = add($("arteries"), "tr", name === "Total" ? { style: "font-weight:700" } : {}), cell = add(row, "td");
    if (name !== "Total") add(cell, "span", { class: "swatch", style: `background:${colour(name)}` });
    cell.append(name in APART ? `${APART[name]}, not in the total` : name === "coronary" ? "Artery not known" : name);
    add(row, "td", {}, score(wanted).toFixed(1));
    add(row, "td", {}, sum(wanted, (i) => data.lesions[i].volume_mm3).toFixed(1));
    add(row, "td", {}, data.has_mass ? sum(wanted, (i) => data.lesions[i].mass_mg).toFixed(1) : "\u2013");
  }
  agatston.forEach((value, i) => ($(`score-${i}`).textContent = value.toFixed(1)));
  $("range").hidden = labels.some((label, i) => isCoronary(label) !== isCoronary(data.lesions[i].label));
  $("state").textContent = labels.join() === saved ? "" : "Edits are not saved yet.";
}

// Draws a slice, or the square of `side` millimetres round a lesion, with a ring round that lesion.
function draw(svg, slice, lesion, side) {
  const [, row, column] = data.lesions[lesion]?.peak ?? [0, 0, 0];
  const x = (column + 0.5) * data.pixel_mm[0], y = (row + 0.5) * data.pixel_mm[1];
  svg.setAttribute("viewBox", side ? `${x - side / 2} ${y - side / 2} ${side} ${side}` : `0 0 ${width} ${height}`);
  svg.replaceChildren();
  add(svg, "image", { href: data.images[slice], width, height, preserveAspectRatio: "none" });
  const overlay = add(svg, "g", { class: "overlay" }), pixels = add(overlay, "g", { transform: `scale(${data.pixel_mm})` });
  if (svg === $("slice"))
    for (const { kind, lines } of data.outlines) if (lines[slice]) add(pixels, "polygon", { class: kind, points: lines[slice] });
  const here = data.fragments.filter((fragment) => fragment.slice === slice);
  for (const { path, lesion: i } of here)
    add(pixels, "path", { d: path, style: `fill:${colour(labels[i])}`, "fill-opacity": 0.8, "data-lesion": i });
  if (here.some((fragment) => fragment.lesion === lesion)) add(overlay, "circle", { class: "ring", cx: x, cy: y, r: 9 });
}

function showSlice(slice) {
  level = $("level").value = Math.max(0, Math.min(data.images.length - 1, slice));
  draw($("slice"), level, chosen, $("zoom").checked && chosen !== undefined ? 70 : 0);
  $("position").textContent = `z = ${data.z_mm[level].toFixed(1)} mm`;
}

function choose(lesion, scroll) {
  chosen = lesion;
  for (const i of order) $(`row-${i}`).classList.toggle("chosen", i === lesion);
  if (scroll) $(`row-${lesion}`).scrollIntoView({ block: "nearest" });
  showSlice(data.lesions[lesion].peak[0]);
}

const drawThumbnail = (i) => draw($(`picture-${i}`), data.lesions[i].peak[0], i, 50);

function relabel(label) {
  labels[chosen] = $(`label-${chosen}`).value = label;
  order.forEach(drawThumbnail);
  showTotals();
  showSlice(level);
}

function save() {
  const named = data.scan_id === null ? [] : [`"${data.scan_id.replaceAll('"', '""')}"`];
  const marks = data.lesions.flatMap((lesion, i) => lesion.marks_mm.map((point) => [...point, labels[i]]));
  // A scan with nothing to mark still gets a row, to say which scan was reviewed.
  const rows = (marks.length ? marks : [["", "", "", "none"]]).map((mark) => [...named, ...mark, ...Object.values(data.saved_with)]);
  const header = [...named.map(() => "scan"), "x_mm", "y_mm", "z_mm", "label", ...Object.keys(data.saved_with)];
  const text = [header, ...rows].map((row) => row.join(",") + "\n").join("");
  const link = Object.assign(document.createElement("a"), { download: "marks.csv" });
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.click();
  saved = labels.join();
  $("state").textContent = "Saved. Score the scan again with --marks and that file.";
}

for (const i of order) {
  const lesion = data.lesions[i], row = add($("lesions"), "tr", { id: `row-${i}` });
  add(add(row, "td"), "svg", { id: `picture-${i}` });
  const select = add(add(row, "td", { class: "text" }), "select", { id: `label-${i}`, "aria-label": "Label" });
  for (const label of new Set([...data.coronary, ...data.named, "rejected", lesion.label])) add(select, "option", {}, label);
  select.value = lesion.label;
  select.onchange = () => (choose(i), relabel(select.value), select.blur());
  add(add(row, "td"), "span", isDoubtful(lesion) ? { class: "doubt" } : {}, `${Math.round(100 * lesion.probability)}%`);
  add(row, "td", { id: `score-${i}` });
  add(row, "td", { class: "wide" }, lesion.volume_mm3.toFixed(0));
  add(row, "td", { class: "wide" }, lesion.peak_hu);
  add(row, "td", {}, lesion.point_mm[2].toFixed(1));
  row.onclick = () => choose(i);
  drawThumbnail(i);
}

const step = (by) => choose(order[(order.indexOf(chosen) + by + order.length) % order.length], true);
const viewKeys = {
  arrowup: () => showSlice(level + 1), arrowdown: () => showSlice(level - 1),
  o: () => $("overlay").click(), z: () => $("zoom").click(), s: save,
};
const lesionKeys = {
  j: () => step(1), k: () => step(-1), r: () => relabel("rejected"),
  a: () => isCoronary(labels[chosen]) || relabel(data.lesions[chosen].artery),
  ...Object.fromEntries([1, 2, 3, 4].map((digit) => [digit, () => relabel(data.coronary[digit - 1])])),
};
document.onkeydown = (event) => {
  const key = event.key.toLowerCase(), action = viewKeys[key] ?? (order.length && lesionKeys[key]);
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target.tagName === "SELECT") return;
  event.preventDefault();
  action();
};
$("viewer").addEventListener("wheel", (event) => (event.preventDefault(), showSlice(level - Math.sign(event.deltaY))), { passive: false });
$("slice").onclick = (event) => event.target.dataset.lesion && choose(Number(event.target.dataset.lesion), true);
$("level").max = data.images.length - 1;
$("level").oninput = () => showSlice(Number($("level").value));
$("overlay").onchange = () => document.body.classList.toggle("bare", !$("overlay").checked);
$("zoom").onchange = () => showSlice(level);
$("save").onclick = save;
addEventListener("beforeunload", (event) => labels.join() !== saved && event.preventDefault());
showTotals();
if (order.length) choose(chosen);
else showSlice(data.images.length >> 1);
