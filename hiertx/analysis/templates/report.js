// Draws the map and the heatmap for the chosen view, subset, colouring and layer.
const views = JSON.parse(document.getElementById("data").textContent);
const control = (id) => document.getElementById(id);
const options = { displaylogo: false, responsive: true, modeBarButtonsToRemove: ["sendChartToCloud"] };
const hiddenAxis = { showticklabels: false, zeroline: false, showgrid: false };

function fill(select, names) {
  const previous = select.selectedOptions[0]?.text;
  select.replaceChildren(...names.map((name, index) => new Option(name, index, false, name === previous)));
}

function chooseView() {
  const view = views[control("view").value];
  fill(control("subset"), view.subsets.map((subset) => subset.name));
  fill(control("colour"), view.colourings.map((each) => each.name).concat(view.sizes ? ["corpus size"] : []));
  control("layer").max = view.layers.length - 1;
  control("layer").value = view.top;
  draw();
}

function mapTraces(view, subset, layerIndex) {
  const trace = (members, rest) => {
    const points = members.map((member) => subset.maps[layerIndex][subset.members.indexOf(member)]);
    const ranks = view.layers[layerIndex].ranks;
    return {
      type: "scatter", mode: "markers+text", textposition: "top center", hoverinfo: "text", cliponaxis: false,
      x: points.map((point) => point[0]), y: points.map((point) => point[1]),
      text: members.map((member) => view.labels[member]),
      hovertext: members.map((member) => `${view.labels[member]} ${view.names[member]}<br>kept rank ${ranks[member]}`),
      ...rest,
    };
  };
  const colouring = view.colourings[control("colour").value];
  if (!colouring) {
    const sizes = subset.members.map((member) => view.sizes[member]);
    const ends = [Math.min(...sizes), Math.max(...sizes)];
    const colorbar = { title: { text: "pairs" }, tickvals: ends.map(Math.log10), ticktext: ends.map(String) };
    const marker = { size: 11, color: sizes.map(Math.log10), colorscale: "Viridis", colorbar };
    return [trace(subset.members, { marker, showlegend: false })];
  }
  return Object.entries(colouring.colours)
    .map(([name, color]) => [name, color, subset.members.filter((member) => colouring.of[member] === name)])
    .filter(([, , members]) => members.length)
    .map(([name, color, members]) => trace(members, { name, marker: { size: 11, color }, showlegend: true }));
}

function drawHeatmap(view, subset, layer) {
  const order = layer.order.filter((member) => subset.members.includes(member));
  const cells = (value) => order.map((a) => order.map((b) => (a === b ? null : value(a, b))));
  const axis = { tickvals: order.map((_, place) => place), ticktext: order.map((member) => view.labels[member]),
    automargin: true, showgrid: false, zeroline: false, tickfont: { size: order.length > 30 ? 8 : 11 } };
  Plotly.react("heatmap", [{
    type: "heatmap", colorscale: "Viridis", hoverinfo: "text", hoverongaps: false, colorbar: { title: { text: "SVCCA" } },
    z: cells((a, b) => layer.svcca[a][b]),
    text: cells((a, b) => `${view.labels[a]}, ${view.labels[b]}: ${layer.svcca[a][b]}<br>shuffled ` +
      `${layer.chance[a][b]}; kept ranks ${layer.ranks[a]} and ${layer.ranks[b]}`),
  }], { margin: { t: 30, r: 0 }, xaxis: { ...axis, tickangle: -90 }, yaxis: { ...axis, autorange: "reversed" } }, options);
}

function draw() {
  const view = views[control("view").value];
  const subset = view.subsets[control("subset").value];
  const index = Number(control("layer").value);
  const layer = view.layers[index];
  const ranks = subset.members.map((member) => layer.ranks[member]);
  const chances = subset.members.flatMap((a) => subset.members.filter((b) => a < b).map((b) => layer.chance[a][b]));
  const chance = chances.reduce((sum, value) => sum + value) / chances.length;
  control("layer-name").textContent = layer.name;
  control("caption").textContent = `${layer.samples} ${view.unit}; kept rank ${Math.min(...ranks)} to ` +
    `${Math.max(...ranks)}; shuffled baseline ${chance.toFixed(2)}.`;
  const note = !subset.maps ? "A map needs four languages or more."
    : subset.maps[index].flat().every((value) => value === 0) ? "Every pair scores the same at this layer." : "";
  Plotly.react("map", note ? [] : mapTraces(view, subset, index), {
    margin: { t: 30, l: 20, r: 0, b: 20 }, xaxis: hiddenAxis, yaxis: hiddenAxis,
    annotations: note ? [{ text: note, xref: "paper", yref: "paper", showarrow: false }] : [],
  }, options);
  drawHeatmap(view, subset, layer);
}

fill(control("view"), views.map((view) => view.title));
control("view").addEventListener("input", chooseView);
for (const id of ["subset", "colour", "layer"]) control(id).addEventListener("input", draw);
chooseView();
