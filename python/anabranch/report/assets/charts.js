// The timeline and the arena: bars on two canvases that share one axis of time.

const MARGIN = 120;
const AXIS = 22;
const LANE = 30;

function timelineOf(section) {
  const middle = (task) => (task.stream + 0.5) * LANE;
  const { tasks } = section;
  return {
    height: section.streams.length * LANE,
    labels: section.streams.map((name, stream) => [name, (stream + 0.5) * LANE]),
    bars: tasks.map((task) => ({
      ...task,
      top: middle(task) - 11,
      height: 22,
      colour: colourOf(task.engine),
      tip: () => describe(task),
    })),
    lines: section.events.map(([from, to]) => [
      [tasks[from].end, middle(tasks[from])],
      [tasks[to].start, middle(tasks[to])],
    ]),
  };
}

function arenaOf({ tasks, blocks }) {
  const height = blocks.length ? 240 : LANE;
  const size = blocks.reduce((most, [offset, length]) => Math.max(most, offset + length), 0);
  return {
    height,
    labels: size ? [[bytes(size), 8], [bytes(size / 2), height / 2], ["0", height - 6]] : [["empty", LANE / 2]],
    bars: blocks.map(([offset, length, first, last], number) => ({
      name: bytes(length),
      start: tasks[first].start,
      end: tasks[last].end,
      top: height * (1 - (offset + length) / size),
      height: (height * length) / size,
      colour: `hsl(${(number * 67) % 360} 55% 80%)`,
      tip: () => `${bytes(length)} at offset ${offset}, made by\n${describe(tasks[first])}`,
    })),
    lines: [],
  };
}

function paint(canvas, chart, view) {
  const width = canvas.clientWidth;
  canvas.style.height = `${chart.height + AXIS + 2}px`;
  canvas.width = width * devicePixelRatio;
  canvas.height = (chart.height + AXIS) * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle", strokeStyle: "#5c6878" });
  const x = (time) => MARGIN + ((time - view.start) / view.span) * (width - MARGIN - 8);
  for (const bar of chart.bars) {
    const [left, right] = [Math.max(x(bar.start), 0), Math.min(x(bar.end), width)];
    if (right < MARGIN || left > width) continue;
    const box = [left, bar.top, Math.max(right - left, 1), Math.max(bar.height, 1)];
    pen.fillStyle = bar.colour;
    pen.fillRect(...box);
    if (box[2] > 4 && box[3] > 3) pen.strokeRect(...box);
    const letters = Math.floor((right - Math.max(left, MARGIN) - 6) / 6.2);
    pen.fillStyle = "#1c2430";
    if (letters > 3 && bar.height > 13) {
      pen.fillText(bar.name.slice(0, letters), Math.max(left, MARGIN) + 3, bar.top + bar.height / 2);
    }
  }
  pen.strokeStyle = "#c01c28";
  pen.beginPath();
  for (const [[from, fromY], [to, toY]] of chart.lines) {
    pen.moveTo(x(from), fromY);
    pen.lineTo(x(to), toY);
  }
  pen.stroke();
  pen.clearRect(0, 0, MARGIN - 1, chart.height + AXIS);
  pen.fillStyle = "#1c2430";
  for (const [text, y] of chart.labels) pen.fillText(text.slice(0, 18), 6, y);
  for (let tick = 0; tick < 6; tick++) {
    const time = view.start + (view.span * tick) / 6;
    pen.fillRect(x(time), chart.height, 1, 6);
    pen.fillText(duration(time), x(time) + 3, chart.height + 13);
  }
}

function drawCharts(section) {
  const charts = [[byId("timeline"), timelineOf(section)], [byId("arena"), arenaOf(section)]];
  const total = section.tasks.reduce((most, task) => Math.max(most, task.end), 1);
  const view = {};
  const show = (start, span) => {
    view.span = Math.min(Math.max(span, 1), total);
    view.start = Math.min(Math.max(start, 0), total - view.span);
    for (const [canvas, chart] of charts) paint(canvas, chart, view);
  };
  for (const [canvas, chart] of charts) {
    const perPixel = () => view.span / (canvas.clientWidth - MARGIN - 8);
    const timeAt = (event) => view.start + (event.offsetX - MARGIN) * perPixel();
    canvas.onwheel = (event) => {
      event.preventDefault();
      const [time, factor] = [timeAt(event), Math.exp(event.deltaY / 300)];
      show(time - (time - view.start) * factor, view.span * factor);
    };
    canvas.onmousemove = (event) => {
      if (event.buttons) return show(view.start - event.movementX * perPixel(), view.span);
      const [time, y] = [timeAt(event), event.offsetY];
      const isUnder = (bar) =>
        bar.start <= time && time <= bar.end + perPixel() && bar.top <= y && y <= bar.top + bar.height + 1;
      showTip(event, chart.bars.findLast(isUnder)?.tip());
    };
    canvas.onmouseleave = (event) => showTip(event, "");
    canvas.ondblclick = () => show(0, total);
  }
  window.onresize = () => show(view.start, view.span);
  show(0, total);
}
