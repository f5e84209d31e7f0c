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
  // Names would hide a crowded map, so there they show only on hover.
  const crowded = subset.members.length > mostNamed;
  const size = crowded ? 6 : 11;
  const trace = (members, rest) => {
    const points = members.map((member) => subset.maps[layerIndex][subset.members.indexOf(member)]);
    const ranks = view.layers[layerIndex].ranks;
    return {
      type: "scatter", mode: crowded ? "markers" : "markers+text",
      textposition: "top center", hoverinfo: "text", cliponaxis: false,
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
    const marker = { size, color: sizes.map(Math.log10), colorscale: "Viridis", colorbar };
    return [trace(subset.members, { marker, showlegend: false })];
  }
  return Object.entries(colouring.colours)
    .map(([name, color]) => [name, color, subset.members.filter((member) => colouring.of[member] === name)])
    .filter(([, , members]) => members.length)
    .map(([name, color, members]) => trace(members, { name, marker: { size, color }, showlegend: true }));
}

function drawHeatmap({ labels, members, ranks, svcca, chance, run_length }) {
  // Each row keeps its name until the names would cover one another. Hovering names any row.
  const step = labels.length > 120 ? Math.ceil(labels.length / 40) : 1;
  const named = labels.map((_, row) => row).filter((row) => row % step === 0);
  const axis = { tickvals: named, ticktext: named.map((row) => labels[row]),
    automargin: true, showgrid: false, zeroline: false, tickfont: { size: labels.length > 30 ? 8 : 11 } };
  const separator = run_length > 1 ? "<br>against " : ", ";
  const describe = (a, b) => `${members[a]}${separator}${members[b]}: ${svcca[a][b]}<br>shuffled ` +
    `${chance[a][b]}; kept ranks ${ranks[a]} and ${ranks[b]}`;
  Plotly.react("heatmap", [{
    type: "heatmap", colorscale: "Viridis", hoverinfo: "text", hoverongaps: false, colorbar: { title: { text: "SVCCA" } },
    z: svcca,
    text: svcca.map((row, a) => row.map((score, b) => (score === null ? null : describe(a, b)))),
  }], { margin: { t: 30, r: 0 }, xaxis: { ...axis, tickangle: -90 }, yaxis: { ...axis, autorange: "reversed" } }, options);
}

function draw() {
  const view = views[control("view").value];
  const subset = view.subsets[control("subset").value];
  const index = Number(control("layer").value);
  const layer = view.layers[index];
  const ranks = subset.members.map((member) => layer.ranks[member]);
  const heatmap = subset.heatmaps[index];
  const averaging = heatmap.run_length === 1 ? ""
    : ` Each row of the heatmap is the mean of up to ${heatmap.run_length} neighbours in the tree; pairs.csv has every pair.`;
  control("layer-name").textContent = layer.name;
  control("caption").textContent = `${layer.samples} ${view.unit}; kept rank ${Math.min(...ranks)} to ` +
    `${Math.max(...ranks)}; shuffled baseline ${heatmap.mean_chance.toFixed(2)}.${averaging}`;
  const note = !subset.maps ? "A map needs four languages or more."
    : subset.maps[index].flat().every((value) => value === 0) ? "Every pair scores the same at this layer." : "";
  Plotly.react("map", note ? [] : mapTraces(view, subset, index), {
    margin: { t: 30, l: 20, r: 0, b: 20 }, xaxis: hiddenAxis, yaxis: hiddenAxis,
    annotations: note ? [{ text: note, xref: "paper", yref: "paper", showarrow: false }] : [],
  }, options);
  drawHeatmap(heatmap);
}

fill(control("view"), views.map((view) => view.title));
control("view").addEventListener("input", chooseView);
for (const id of ["subset", "colour", "layer"]) control(id).addEventListener("input", draw);
chooseView();
