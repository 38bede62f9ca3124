// Saving a figure as it is shown: its title, its legend and each panel, where the page has put them.

const SVG = "http://www.w3.org/2000/svg";

function download(content, type, name) {
  const href = URL.createObjectURL(new Blob(content, {type}));
  Object.assign(document.createElement("a"), {href, download: name}).click();
}

function svgElement(tag, attributes, element = document.createElementNS(SVG, tag)) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// A text node, cut where the browser has wrapped it.
function linesOf(node) {
  const lines = [], range = new Range();
  let offset = 0;
  for (const character of node.data) {
    range.setStart(node, offset);
    range.setEnd(node, offset += character.length);
    const box = range.getBoundingClientRect(), last = lines.at(-1);
    if (last && (!box.width || box.top < last.box.bottom - box.height / 2)) last.text += character;
    else if (box.width) lines.push({box, text: character});
  }
  return lines;
}

function textsOf(sheet, origin) {
  const texts = [], walker = document.createTreeWalker(sheet, NodeFilter.SHOW_TEXT);
  for (let node; node = walker.nextNode();) {
    if (node.parentElement.closest(".plot, [aria-pressed=false]")) continue;
    const {fontSize, fontWeight} = getComputedStyle(node.parentElement);
    for (const {box, text} of linesOf(node)) {
      const place = {x: box.left - origin.left, y: box.top - origin.top + 0.8 * box.height};
      const line = svgElement("text", {...place, "font-size": fontSize, "font-weight": fontWeight, "xml:space": "preserve"});
      line.textContent = text.replace(/[\x00-\x1f]/g, " ");
      texts.push(line);
    }
  }
  return texts;
}

// `specs` has the Plotly spec of each plot's element.
async function svgOf(sheet, specs) {
  const origin = sheet.getBoundingClientRect();
  const placeOf = element => {
    const box = element.getBoundingClientRect();
    return {x: box.left - origin.left, y: box.top - origin.top};
  };
  const width = Math.ceil(origin.width), height = Math.ceil(origin.height);
  const svg = svgElement("svg", {width, height, viewBox: `0 0 ${width} ${height}`, "font-family": "Helvetica, Arial, sans-serif"});
  svg.append(svgElement("rect", {width, height, fill: "white"}), ...textsOf(sheet, origin));
  for (const swatch of sheet.querySelectorAll(".legend [aria-pressed=true] svg")) {
    svg.append(svgElement("svg", {...placeOf(swatch), color: swatch.dataset.colour}, swatch.cloneNode(true)));
  }
  const places = [...specs.keys()].map(placeOf);  // before the page can move
  for (const spec of specs.values()) {
    const size = {width: spec.layout.width, height: spec.layout.height};
    const image = await Plotly.toImage(spec, {format: "svg", imageDataOnly: true, ...size});
    svg.append(svgElement("svg", places.shift(), new DOMParser().parseFromString(image, "image/svg+xml").documentElement));
  }
  return new XMLSerializer().serializeToString(svg);
}
