// The page's controls and figures. A plot is drawn when it is near the screen, so the page opens at once.

const PRINT_WIDTH = 680;
const root = document.documentElement, darkScheme = matchMedia("(prefers-color-scheme: dark)");
const chosen = {};  // the value of each slider, by its name
const views = new Map();  // each plot's element has its figure's
const near = new Set();
const isPrinting = () => root.classList.contains("printing");
const isDark = () => darkScheme.matches && !isPrinting();

function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), character => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

class FigureView {
  hidden = new Set();  // the legend's entries that are switched off

  constructor(figure) {
    this.figure = figure;
    this.plots = [...figure.querySelectorAll(".plot")];
    this.select = figure.querySelector(".tools select");
    this.select?.addEventListener("change", () => this.show(this.select.selectedIndex));
    for (const key of figure.querySelectorAll(".legend button")) key.onclick = () => this.toggle(key);
    figure.querySelector(".svg").onclick = () => this.saveSvg();
    figure.querySelector(".csv").onclick = () => this.saveCsv();
  }

  load() {
    return this.loading ??= unpack(this.figure.dataset.drawing).then(text => {
      this.chart = JSON.parse(text).chart;
      this.stop = this.chart.choice?.start ?? 0;
      this.follow();
    });
  }

  // A span starts where most was forgotten, and follows the epoch only once that has been moved.
  follow(moved) {
    const choice = this.chart?.choice;
    if (!choice || !(choice.follows in chosen) || (moved && moved !== choice.follows)) return;
    if (choice.name !== "span" || document.getElementById(choice.follows).dataset.moved) {
      this.show(stopAt(choice.values, chosen[choice.follows]));
    }
  }

  show(stop) {
    this.stop = stop;
    this.figure.querySelector(".stop").textContent = this.chart.choice.labels[stop];
    this.figure.querySelectorAll(".panel small").forEach((note, i) => note.textContent = resolved(this.chart.plots[i].note, stop));
    if (this.select) this.select.selectedIndex = stop;
    refresh();
  }

  toggle(key) {
    const isShown = this.hidden.delete(key.value);
    if (!isShown) this.hidden.add(key.value);
    key.setAttribute("aria-pressed", isShown);
    refresh();
  }

  state(element) {
    const cursors = this.chart.plots[this.plots.indexOf(element)].cursors;
    const followed = Object.entries(chosen).filter(([name]) => cursors.some(({follows}) => follows === name));
    return {
      stop: this.stop, width: element.clientWidth, hidden: this.hidden, chosen: Object.fromEntries(followed),
      isDark: isDark(), isStill: isPrinting(),
    };
  }

  spec(element, state) {
    return specOf(this.chart.plots[this.plots.indexOf(element)], state);
  }

  // Gives whether there was anything to draw.
  draw(element) {
    if (!this.chart || !element.clientWidth) return false;
    const state = this.state(element), signature = JSON.stringify({...state, hidden: [...state.hidden]});
    if (element.drawn === signature) return false;
    element.drawn = signature;
    const {data, layout} = this.spec(element, state);
    element.style.height = `${layout.height}px`;
    Plotly.react(element, data, layout, {displayModeBar: false, showTips: false});
    return true;
  }

  // With the stop that is shown, or with none for a file that has them all.
  fileName(stop) {
    const {file, stops} = this.figure.dataset, slugs = JSON.parse(stops), choice = this.chart.choice;
    return choice ? file.replace(`_${slugs[choice.start]}`, stop === undefined ? "" : `_${slugs[stop]}`) : file;
  }

  async saveSvg() {
    await this.load();
    const shown = this.plots.filter(element => element.clientWidth);
    shown.forEach(element => this.draw(element));
    const still = element => this.spec(element, {...this.state(element), isDark: false, isStill: true});
    const svg = await svgOf(this.figure.querySelector(".sheet"), new Map(shown.map(each => [each, still(each)])));
    const task = shown.length < this.plots.length ? `_task-${taskControl.selectedOptions[0].dataset.slug}` : "";
    download([svg], "image/svg+xml", `${this.fileName(this.stop)}${task}.svg`);
  }

  async saveCsv() {
    await this.load();
    download(["\ufeff", await unpack(this.figure.dataset.csv)], "text/csv", `${this.fileName()}.csv`);
  }
}

// One plot at a time, so that the controls stay quick.
let isRefreshing = false;
async function refresh() {
  if (isRefreshing) return;
  isRefreshing = true;
  try {
    do await new Promise(resolve => setTimeout(resolve));
    while ([...near].some(element => views.get(element).draw(element)));
  } finally {
    isRefreshing = false;
  }
}

function showTask(task) {
  for (const panel of document.querySelectorAll(".panel[data-task]")) panel.hidden = Boolean(task) && panel.dataset.task !== task;
  for (const {figure} of figures) figure.hidden = !figure.querySelector(".panel:not([hidden])");
}

function paintLegends() {
  for (const swatch of document.querySelectorAll(".legend svg")) {
    swatch.setAttribute("color", isDark() ? onDark(swatch.dataset.colour) : swatch.dataset.colour);
  }
}

const figures = [...document.querySelectorAll("figure")].map(figure => new FigureView(figure));
const nearScreen = new IntersectionObserver(entries => {
  for (const {target, isIntersecting} of entries) {
    if (isIntersecting) views.get(target).load().then(refresh);
    near[isIntersecting ? "add" : "delete"](target);
  }
}, {rootMargin: "200px"});
const resizing = new ResizeObserver(refresh);
for (const view of figures) {
  for (const element of view.plots) {
    views.set(element, view);
    nearScreen.observe(element);
    resizing.observe(element);
  }
}

const taskControl = document.getElementById("task");
taskControl?.addEventListener("change", () => showTask(taskControl.value));
for (const slider of document.querySelectorAll("#controls input")) {
  const values = JSON.parse(slider.dataset.values), labels = JSON.parse(slider.dataset.labels);
  const read = () => {
    chosen[slider.id] = values[slider.value];
    slider.ariaValueText = slider.parentElement.querySelector("b").textContent = labels[slider.value];
  };
  read();
  slider.oninput = () => {
    read();
    slider.dataset.moved = true;
    figures.forEach(view => view.follow(slider.id));
    refresh();
  };
}

paintLegends();
darkScheme.onchange = () => {
  paintLegends();
  refresh();
};

const contents = document.getElementById("contents"), isWide = matchMedia("(min-width: 1100px)");
(isWide.onchange = () => contents.open = isWide.matches)();
contents.querySelector("nav").onclick = () => contents.open = isWide.matches;
const reading = new IntersectionObserver(entries => {
  for (const {target, isIntersecting} of entries) {
    contents.querySelector(`[href="#${target.id}"]`).ariaCurrent = isIntersecting ? "true" : null;
  }
}, {rootMargin: "-25% 0px -74% 0px"});
document.querySelectorAll("main > section").forEach(section => reading.observe(section));

// A browser waits for nothing before it prints, so every plot is drawn at once, with every task.
let closed = [];
addEventListener("beforeprint", () => {
  root.classList.add("printing");
  closed = [...document.querySelectorAll("main details:not([open])")];
  closed.forEach(details => details.open = true);
  showTask("");
  paintLegends();
  for (const {figure, chart} of figures.filter(view => view.chart)) {
    const columns = Number(figure.querySelector(".panels").dataset.columns);
    const fitting = Math.max(1, Math.min(columns, Math.floor(PRINT_WIDTH / chart.least_width)));
    figure.style.setProperty("--in-print", columns === 4 && fitting === 3 ? 2 : fitting);
  }
  for (const [element, view] of views) view.draw(element);
});
addEventListener("afterprint", () => {
  root.classList.remove("printing");
  closed.forEach(details => details.open = false);
  showTask(taskControl?.value);
  paintLegends();
  refresh();
});

// Printing cannot wait for unpacking either, so that is done now, from the top down.
for (const view of figures) await view.load();
root.dataset.loaded = true;
