function showSection(section) {
  const engines = [...new Set(section.tasks.map((task) => task.engine))];
  byId("legend").replaceChildren(
    ...engines.map((engine) => {
      const key = Object.assign(document.createElement("span"), { textContent: engine });
      key.style.background = colourOf(engine);
      return key;
    }),
  );
  drawGraph(section, [scopeTree(section)]);
  drawCharts(section);
}

byId("title").textContent = document.title;
byId("summary").textContent = data.summary;
byId("choice").hidden = data.sections.length < 2;
byId("views").hidden = data.sections.length === 0;
for (const section of data.sections) byId("section").add(new Option(section.title));
byId("section").onchange = (event) => showSection(data.sections[event.target.selectedIndex]);
if (data.sections.length) showSection(data.sections[0]);
