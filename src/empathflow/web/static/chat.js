import { callApi, createElement, createEventHandler, getElement } from "./page.js";

const MAX_DISPLAYED_EMOTIONS = 5;
const MAX_DISPLAYED_NODES = 3;
const COPY_WEIGHT_THRESHOLD = 0.1;
const modelsByRun = new Map(); // the entries of /v1/models
let exchanges = []; // each has the user's message and each run's reply

const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
const getSelectedRuns = () => [getElement("run").value, getElement("second-run").value].filter(Boolean);

// A run that was selected mid-conversation inherits the earlier replies of the first run.
function buildHistory(run) {
  return exchanges.flatMap(({ message, replies }) => [message, replies.get(run) ?? [...replies.values()][0]]);
}

async function sendMessage() {
  const message = getElement("message").value;
  const selectedEmotion = getElement("emotion").value;
  const runs = getSelectedRuns();
  if (!runs.length) throw new Error("The runs could not be listed. Reload the page.");
  const initialExchanges = exchanges;
  const requests = runs.map((run) => ({ run, history: [...buildHistory(run), message] }));
  const responses = await Promise.all(requests.map((request) => {
    const emotion = modelsByRun.get(request.run).emotions.includes(selectedEmotion) ? selectedEmotion : null;
    return callApi("reply", { ...request, emotion, attention: true });
  }));
  if (initialExchanges !== exchanges) return; // a new conversation started during the requests
  exchanges.push({ message, replies: new Map(responses.map((response, index) => [runs[index], response.reply])) });
  const crisisResponse = responses.find((response) => response.crisis);
  const cards = crisisResponse
    ? [createCrisisCard(crisisResponse)]
    : responses.map((response, index) => createReplyCard(requests[index], response));
  getElement("log").append(
    createElement("p", { className: "speaker" }, message),
    createElement("div", { className: "cards" }, ...cards),
  );
  if (getElement("message").value === message) getElement("message").value = "";
  scrollTo(0, document.body.scrollHeight);
}

function createCrisisCard(response) {
  const note = "This is a fixed message, not the model's. It repeats until you start a new conversation.";
  return createElement(
    "article", { className: "card crisis", role: "alert" },
    createElement("p", { className: "reply" }, response.reply),
    createElement("p", { className: "muted" }, note),
  );
}

function createTruncationNotice({ tokens_cut: cutCount, tokens_read: readCount }) {
  const text = "This is too long for the model. "
    + `It read only the last ${readCount} words and marks, and skipped the first ${cutCount}.`;
  return cutCount ? [createElement("p", { className: "notice", role: "note" }, text)] : [];
}

function createReplyCard(request, response) {
  const notes = [request.run];
  if (response.emotion) notes.push(`detected: ${response.emotion} (${formatPercent(response.emotion_probability)})`);
  if (response.expressed_emotion) notes.push(`reply emotion: ${response.expressed_emotion}`);
  const graph = createElement("div", { className: "graph", tabIndex: 0 });
  const hasGraph = modelsByRun.get(request.run).reads_concepts;
  const details = createElement(
    "details", {},
    createElement("summary", {}, "Details"),
    ...createEmotionSection(response),
    ...createAttentionSection(response),
    ...(hasGraph ? [createElement("h3", {}, "Context graph"), graph] : []),
  );
  details.ontoggle = createEventHandler(async () => {
    if (!details.open || !hasGraph || graph.firstChild) return;
    const src = `data:image/svg+xml,${encodeURIComponent(await callApi("graph", request))}`;
    const alt = `The words and their concepts: ${response.concepts.join(", ") || "none"}`;
    graph.append(createElement("img", { src, alt }));
  });
  return createElement(
    "article", { className: "card" },
    createElement("p", { className: "reply" }, response.reply),
    createElement("p", { className: "muted" }, notes.join(" · ")),
    ...createTruncationNotice(response),
    details,
  );
}

function createSection(title, className, items) {
  return items.length ? [createElement("h3", {}, title), createElement("div", { className }, ...items)] : [];
}

function createEmotionSection(response) {
  const cells = Object.entries(response.emotion_probabilities)
    .sort(([, a], [, b]) => b - a)
    .slice(0, MAX_DISPLAYED_EMOTIONS)
    .flatMap(([name, value]) => [
      createElement("span", {}, name),
      createElement("meter", { value, ariaLabel: name }),
      createElement("span", {}, formatPercent(value)),
    ]);
  return createSection("Emotion", "emotions", cells);
}

// `weightName` is "attention" or "copied".
function formatTopNodes(nodes, tokenIndex, weightName, minWeight) {
  const getWeight = (node) => node[weightName][tokenIndex];
  return nodes
    .filter((node) => getWeight(node) >= minWeight)
    .sort((a, b) => getWeight(b) - getWeight(a))
    .slice(0, MAX_DISPLAYED_NODES)
    .map((node) => `“${node.node}” ${formatPercent(getWeight(node))}`)
    .join(", ");
}

function createAttentionSection(response) {
  const nodes = response.attention.filter((node) => node.kind !== "cls");
  const chips = nodes.map((node) => createElement("span", {}, node.node));
  const caption = createElement("p", { className: "muted", role: "status" });
  const buttons = response.tokens.map((token, index) =>
    createElement("button", { onclick: () => selectToken(index), onfocus: () => selectToken(index) }, token),
  );

  function selectToken(tokenIndex) {
    const maxAttention = Math.max(...nodes.map((node) => node.attention[tokenIndex]), 1e-6);
    buttons.forEach((button, index) => (button.ariaPressed = index === tokenIndex));
    nodes.forEach((node, index) => {
      chips[index].style.setProperty("--attention", node.attention[tokenIndex] / maxAttention);
      chips[index].classList.toggle("copied", node.copied[tokenIndex] >= COPY_WEIGHT_THRESHOLD);
    });
    const attendedNodes = formatTopNodes(nodes, tokenIndex, "attention", 0);
    const copiedNodes = formatTopNodes(nodes, tokenIndex, "copied", COPY_WEIGHT_THRESHOLD);
    caption.textContent = `Attended to ${attendedNodes}.` + (copiedNodes ? ` Copied from ${copiedNodes}.` : "");
  }

  const getChipsOfKind = (kind) => chips.filter((_, index) => nodes[index].kind === kind);
  selectToken(0);
  return [
    ...createSection("Select a word of the reply", "words", buttons),
    caption,
    ...createSection("Input words", "words", getChipsOfKind("token")),
    ...createSection("Concepts", "words", getChipsOfKind("concept")),
  ];
}

const createOptions = (names) => [...names].map((name) => new Option(name, name));

function updateEmotionOptions() {
  const select = getElement("emotion");
  const selectedEmotion = select.value;
  const emotions = new Set(getSelectedRuns().flatMap((run) => modelsByRun.get(run).emotions));
  select.replaceChildren(new Option("automatic", ""), ...createOptions(emotions));
  select.value = emotions.has(selectedEmotion) ? selectedEmotion : "";
  select.parentElement.hidden = !emotions.size;
}

getElement("run").onchange = updateEmotionOptions;
getElement("second-run").onchange = updateEmotionOptions;
getElement("message-form").onsubmit = createEventHandler(sendMessage);
getElement("new").onclick = () => {
  exchanges = [];
  getElement("log").replaceChildren();
  getElement("message").focus();
};
createEventHandler(async () => {
  for (const model of (await callApi("v1/models")).data) modelsByRun.set(model.id, model);
  for (const id of ["run", "second-run"]) getElement(id).append(...createOptions(modelsByRun.keys()));
  getElement("second-run").parentElement.hidden = modelsByRun.size < 2;
  updateEmotionOptions();
})();
