// One request at a time brings the state and every camera's newest picture. Names are any text,
// so they only ever go into textContent.
const cameras = document.getElementById("cameras");
const RATE_WINDOW_MS = 2000;
let tiles = [];
let only = null; // The index of the camera that fills the page, if one does.
let after = 0;
let shownEvents = "";

const copy = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const counted = (count, one, many) => `${count} ${count === 1 ? one : many}`;

function put(parent, selector, text) {
  const element = parent.querySelector(selector);
  if (element.textContent !== text) element.textContent = text;
}

function addTile(index) {
  const element = cameras.appendChild(copy("camera"));
  element.onclick = () => {
    only = only === null ? index : null;
    after = 0;
  };
  return { element, mark: null, rate: "" };
}

function showSource(tile, source, health) {
  const now = performance.now();
  if (!tile.mark || now - tile.mark.at > RATE_WINDOW_MS) {
    const fps = tile.mark && (1000 * (source.frames - tile.mark.frames)) / (now - tile.mark.at);
    if (tile.mark) tile.rate = ` · ${Math.max(fps, 0).toFixed(0)} fps`;
    tile.mark = { at: now, frames: source.frames };
  }
  const state = health === "stuck" ? "stuck" : source.state;
  const people = counted(source.people, "person", "people");
  tile.element.dataset.state = state;
  tile.element.title = `${source.source}\n${source.frames} frames, ${source.dropped} dropped`;
  put(tile.element, ".name", source.source);
  put(tile.element, ".figures", state === "online" ? people + tile.rate : "");
  put(tile.element, ".notice b", state);
  put(tile.element, ".notice span", source.reason ?? "");
}

async function showPicture(tile, jpeg) {
  const picture = await createImageBitmap(jpeg);
  const canvas = tile.element.querySelector("canvas");
  [canvas.width, canvas.height] = [picture.width, picture.height];
  canvas.getContext("2d").drawImage(picture, 0, 0);
  picture.close();
}

function eventItem(event) {
  const item = copy("event");
  const action = event.rule ?? event.label;
  const person = event.track === undefined ? null : `#${event.track}`;
  const details = [event.source, person, event.zone, event.score?.toFixed(2), event.reason];
  const clock = event.unix_s && new Date(1000 * event.unix_s);
  const today = clock && clock.toDateString() === new Date().toDateString();
  const when = clock && (today ? clock.toLocaleTimeString() : clock.toLocaleDateString());
  item.dataset.state = event.type;
  const happening = action ? `${action} ${event.type}ed` : `Camera ${event.type}`;
  put(item, "b", event.type === "boundary" ? "Boundary" : happening);
  put(item, "time", when || `${event.time_s.toFixed(1)} s`);
  put(item, "span", details.filter(Boolean).join(" · "));
  return item;
}

function showHealth(state, text) {
  document.getElementById("health").dataset.state = state;
  put(document, "#health", text);
}

function healthText({ health, sources, failing_outputs, too_slow, crowded }) {
  if (health === "starting") return "Starting";
  if (health === "stuck") return "Inference is stuck";
  const running = sources.filter((source) => source.state !== "stopped");
  const online = running.filter((source) => source.state === "online").length;
  const troubles = [["failing", failing_outputs], ["too slow for actions", too_slow], ["over max_people", crowded]]
    .filter(([, names]) => names?.length)
    .map(([trouble, names]) => ` · ${trouble}: ${names.join(", ")}`);
  return `${online} of ${counted(running.length, "camera", "cameras")} online${troubles.join("")}`;
}

async function refresh() {
  const width = tiles.find((tile) => !tile.element.hidden)?.element.clientWidth ?? 640;
  const side = Math.round(width * Math.min(devicePixelRatio, 1.5));
  const query = new URLSearchParams({ after, side, ...(only === null ? {} : { only }) });
  const answer = await fetch(`view?${query}`, { signal: AbortSignal.timeout(10000) });
  const parts = await answer.formData();
  const state = JSON.parse(parts.get("state"));
  after = state.after;
  for (const gone of tiles.splice(state.sources.length)) gone.element.remove();
  if (state.sources[only]?.state === "stopped") only = null;
  state.sources.forEach((source, index) => {
    tiles[index] ??= addTile(index);
    tiles[index].element.hidden = only === null ? source.state === "stopped" : only !== index;
    showSource(tiles[index], source, state.health);
  });
  const shown = tiles.filter((tile) => !tile.element.hidden).length;
  cameras.style.setProperty("--columns", Math.max(Math.ceil(Math.sqrt(shown)), 1));
  showHealth(state.health, healthText(state));
  const events = JSON.stringify(state.events) + new Date().toDateString();
  if (shownEvents !== events) {
    shownEvents = events;
    document.getElementById("events").replaceChildren(...state.events.reverse().map(eventItem));
  }
  await Promise.all(tiles.map((tile, i) => parts.has(i) && showPicture(tile, parts.get(i))));
}

for (;;) {
  try {
    await refresh();
    // Frames are not animated in a hidden tab, so one that nobody sees stops asking.
    await new Promise(requestAnimationFrame);
  } catch {
    [after, only] = [0, null];
    showHealth("lost", "No connection to the device");
    for (const { element } of tiles) {
      element.dataset.state = "lost";
      put(element, ".notice b", "no connection");
      put(element, ".notice span", "");
      put(element, ".figures", "");
    }
    await pause(1000);
  }
}
