"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function colourOf(engine) {
  return Object.hasOwn(data.colours, engine) ? data.colours[engine] : data.colours.other;
}

function withUnit(value, step, units) {
  let unit = 0;
  for (; Math.abs(value) >= step && unit < units.length - 1; unit++) value /= step;
  return `${Number(value.toPrecision(4))} ${units[unit]}`;
}

const duration = (nanoseconds) => withUnit(nanoseconds, 1000, ["ns", "µs", "ms", "s"]);
const bytes = (count) => withUnit(count, 1024, ["B", "KiB", "MiB", "GiB"]);

function describe(task) {
  const heading = `${task.kind} on ${task.engine}, about ${duration(task.end - task.start)}`;
  return [heading, task.scope && `in ${task.scope}`, ...task.sources].filter(Boolean).join("\n");
}

function showTip(event, text) {
  const tip = byId("tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = "0";
  const place = (at, size, room) => `${Math.max(Math.min(at + 14, room - size - 8), 0)}px`;
  tip.style.left = place(event.clientX, tip.offsetWidth, innerWidth);
  tip.style.top = place(event.clientY, tip.offsetHeight, innerHeight);
}
