"use strict";

const FIRST_ROWS = 15, FIRST_FINDINGS = 5;

function element(tag, properties = {}) {
  return Object.assign(document.createElement(tag), properties);
}

// Shows the first of the items that match a search, and the others on request.
function shorten(holder, items, first, searchable) {
  const search = element("input", {type: "search", placeholder: "Search"});
  const more = element("button");
  let most = first;
  function show() {
    const words = search.value.toLowerCase().split(/\s+/);
    let matches = 0;
    for (const item of items()) {
      const text = item.textContent.toLowerCase();
      item.hidden = !words.every(word => text.includes(word)) || ++matches > most;
    }
    more.hidden = matches <= most;
    more.textContent = `Show all ${matches}`;
  }
  search.oninput = show;
  more.onclick = () => { most = Infinity; show(); };
  if (items().length > first) {
    if (searchable) holder.before(search);
    holder.after(more);
    show();
  }
  return show;
}

function makeSortable(table) {
  const body = table.tBodies[0], heads = [...table.tHead.rows[0].cells];
  const show = shorten(table, () => [...body.rows], FIRST_ROWS, true);
  heads.forEach((head, column) => {
    const isNumber = head.align === "right";
    head.onclick = () => {
      const down = head.ariaSort ? head.ariaSort === "ascending" : isNumber;
      for (const other of heads) other.ariaSort = null;
      head.ariaSort = down ? "descending" : "ascending";
      const key = ({cells}) => isNumber ? Number(cells[column].dataset.value ?? -Infinity) : cells[column].textContent;
      const sign = down ? -1 : 1;
      body.append(...[...body.rows].sort((a, b) => sign * ((key(a) > key(b)) - (key(a) < key(b)))));
      show();
    };
  });
}

function makeCopyable(name) {
  const copy = element("button", {textContent: "Copy"}), code = name.querySelector("code");
  copy.onclick = async () => {
    await navigator.clipboard.writeText(code.textContent);
    copy.textContent = "Copied";
  };
  name.addEventListener("toggle", () => name.append(copy), {once: true});
}

function timeText(ns, digits = 4) {
  const [unit, length] = [["s", 1e9], ["ms", 1e6], ["us", 1e3]].find(([, n]) => Math.abs(ns) >= n) ?? ["ns", 1];
  return `${Number((ns / length).toPrecision(digits))} ${unit}`;
}

// The reverse of `_packed` in timeline.py.
async function unpack(text, count, tick) {
  const packed = Uint8Array.from(atob(text), letter => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer()), planes = bytes.length / count / 3;
  const [starts, ends, names] = [0, 1, 2].map(column => {
    const numbers = new Float64Array(count);
    for (let plane = planes - 1; plane >= 0; plane--) {
      const first = (column * planes + plane) * count;
      for (let i = 0; i < count; i++) numbers[i] = numbers[i] * 256 + bytes[first + i];
    }
    return numbers;
  });
  for (let i = 0, reached = 0; i < count; i++) {
    starts[i] = reached + tick * (starts[i] % 2 ? -(starts[i] + 1) / 2 : starts[i] / 2);
    reached = ends[i] = starts[i] + tick * ends[i];
  }
  return {starts, ends, names};
}

async function makeTimeline(holder) {
  const LANE = 30, AXIS = 24, LEFT = 150;
  const COLOURS = ["#3b6fb6", "#d9822b", "#3f9b6d", "#b5548c", "#7a67c2", "#2d9aa8", "#a68a1f", "#c4554d"];
  const about = JSON.parse(holder.dataset.about);
  let count = 0;
  const lanes = about.lanes.map(([title, length]) => ({title, first: count, last: count += length}));
  const {starts, ends, names} = await unpack(holder.dataset.events, count, about.tick);
  const span = Math.max(ends.reduce((a, b) => Math.max(a, b)), 1);
  const canvas = element("canvas"), told = element("output"), pen = canvas.getContext("2d");
  const notes = ["Scroll to zoom, drag to move, point at a kernel for its times."];
  if (about.tick > 1) notes.push(`Times are rounded to ${timeText(about.tick)}.`);
  if (about.left_out) notes.push(`The ${about.left_out.toLocaleString()} shortest events are left out; the Perfetto trace has them.`);
  let from = 0, length = span, width = 0, isDue = false;

  function drawLane({title, first, last}, top) {
    const scale = width / length, covered = new Float32Array(width + 1), owner = new Int32Array(width + 1);
    for (let i = first; i < last && starts[i] <= from + length; i++) {
      if (ends[i] < from) continue;
      const left = Math.max((starts[i] - from) * scale, 0), wide = Math.min((ends[i] - from) * scale, width) - left;
      if (wide < 1.5) {  // Narrower than a pixel: the height of the pixel's column is its busy share.
        covered[left | 0] += wide + 1e-9;
        owner[left | 0] = names[i];
        continue;
      }
      pen.fillStyle = COLOURS[names[i] % COLOURS.length];
      pen.fillRect(LEFT + left, top, wide - 0.5, LANE - 6);
      pen.fillStyle = "#fff";
      if (wide > 40) pen.fillText(about.names[names[i]].slice(0, (wide - 8) / 6.7), LEFT + left + 4, top + 16);
    }
    covered.forEach((share, x) => {
      const height = share && Math.max(Math.min(share, 1) * (LANE - 6), 3);
      pen.fillStyle = COLOURS[owner[x] % COLOURS.length];
      pen.fillRect(LEFT + x, top + LANE - 6 - height, 1, height);
    });
    pen.fillStyle = "#1f2328";
    pen.fillText(title, 0, top + 16, LEFT - 8);
  }

  function draw() {
    isDue = false;
    if (holder.clientWidth <= LEFT) return;
    const height = AXIS + LANE * lanes.length;
    width = holder.clientWidth - LEFT;
    Object.assign(canvas, {width: (LEFT + width) * devicePixelRatio, height: height * devicePixelRatio});
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px monospace";
    const power = 10 ** Math.floor(Math.log10(length / 6));
    const step = power * [1, 2, 5, 10].find(n => n * power >= length / 7);
    for (let at = Math.ceil(from / step) * step; at < from + length; at += step) {
      const x = LEFT + (at - from) / length * width;
      pen.fillStyle = "#e1e4e8";
      pen.fillRect(x, 0, 1, height);
      pen.fillStyle = "#57606a";
      pen.fillText(timeText(at, 12), x + 4, 12);
    }
    lanes.forEach((lane, row) => drawLane(lane, AXIS + row * LANE));
  }

  function view(start, shown) {
    length = shown;
    told.value = "";
    from = Math.min(Math.max(start, 0), span - length);
    if (!isDue) requestAnimationFrame(draw);
    isDue = true;
  }

  function zoom(factor, share = 0.5) {
    const shown = Math.min(Math.max(length * factor, 50 * about.tick), span);
    view(from + share * (length - shown), shown);
  }

  function describe({offsetX, offsetY}) {
    const lane = lanes[Math.floor((offsetY - AXIS) / LANE)], at = from + (offsetX - LEFT) / width * length;
    let nearest = -1, least = 3 * length / width;
    for (let i = lane?.first; i < lane?.last && starts[i] <= at + least; i++) {
      const distance = Math.max(starts[i] - at, at - ends[i], 0);
      if (distance <= least) [nearest, least] = [i, distance];
    }
    told.value = nearest < 0 ? "" :
      `${about.names[names[nearest]]}: ${timeText(ends[nearest] - starts[nearest])}, from ${timeText(starts[nearest], 9)}`;
  }

  canvas.addEventListener("wheel", event => {
    event.preventDefault();
    zoom(Math.exp(event.deltaY / 300), Math.max(event.offsetX - LEFT, 0) / width);
  }, {passive: false});
  canvas.onpointermove = event => event.buttons ? view(from - event.movementX / width * length, length) : describe(event);
  const buttons = [["Zoom in", 1 / 4], ["Zoom out", 4], ["Whole run", Infinity]].map(
    ([textContent, factor]) => element("button", {textContent, onclick: () => zoom(factor)}));
  holder.append(...buttons, notes.join(" "), canvas, told);
  new ResizeObserver(() => view(from, length)).observe(holder);
}

document.querySelectorAll("table").forEach(makeSortable);
document.querySelectorAll("details.name").forEach(makeCopyable);
document.querySelectorAll(".timeline").forEach(makeTimeline);
for (const list of document.querySelectorAll(".findings")) shorten(list, () => [...list.children], FIRST_FINDINGS, false);
for (const figure of document.querySelectorAll("figure[data-chart]")) {
  vegaEmbed(figure, JSON.parse(figure.dataset.chart), {renderer: "svg", actions: false});
}
