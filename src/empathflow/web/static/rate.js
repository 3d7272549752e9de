import { callApi, createElement, createEventHandler, getElement } from "./page.js";

const SCALE_OPTIONS = [1, 2, 3, 4, 5].map((score) => [score, String(score)]);
const SCORE_QUESTIONS = [
  [
    "empathy",
    "Empathy: does the reply show that it understands the speaker's feelings? 1 is not at all, 5 is fully.",
    SCALE_OPTIONS,
  ],
  ["relevance", "Relevance: does it keep to the topic of the conversation?", SCALE_OPTIONS],
  ["fluency", "Fluency: is it grammatical and easy to read?", SCALE_OPTIONS],
];
const CHOICE_QUESTIONS = [
  ["choice", "Which reply is better?", [["first", "Reply A"], ["second", "Reply B"], ["tie", "A tie"]]],
];
let rater;
let task;
let previous;

function showTask(nextTask, previousTask) {
  task = nextTask;
  previous = previousTask;
  const isPair = task.replies.length > 1;
  getElement("login").hidden = true;
  getElement("status").hidden = false;
  getElement("task").hidden = !task.ticket;
  getElement("back").hidden = !previous;
  getElement("count").textContent = task.ticket
    ? `Item ${task.done + 1} of ${task.total}`
    : `All ${task.total} are done. Thank you.`;
  Object.assign(getElement("progress"), { max: task.total, value: task.done });
  getElement("history").replaceChildren(...task.history.map((turn, index) => {
    const role = task.roles[index];
    const label = createElement("b", {}, role === "speaker" ? "Speaker: " : "Listener: ");
    return createElement("p", { className: role }, label, turn);
  }));
  getElement("replies").replaceChildren(...task.replies.map((reply, index) => createElement(
    "div", { className: "card" },
    isPair ? createElement("h2", {}, `Reply ${"AB"[index]}`) : "",
    createElement("p", { className: "reply" }, reply),
  )));
  getElement("questions").replaceChildren(...(isPair ? CHOICE_QUESTIONS : SCORE_QUESTIONS).map(createQuestion));
  for (const [name, value] of task.savedAnswers ?? []) getElement("task").elements[name].value = value;
  getElement("count").focus();
}

function createQuestion([name, legend, options]) {
  const labels = options.map(([value, label]) =>
    createElement("label", {}, createElement("input", { type: "radio", name, value, required: true }), ` ${label}`),
  );
  const optionRow = createElement("div", { className: "row" }, ...labels);
  return createElement("fieldset", {}, createElement("legend", {}, legend), optionRow);
}

getElement("login").onsubmit = createEventHandler(async () => {
  rater = getElement("rater").value;
  showTask(await callApi("next", { rater }));
});
getElement("task").onsubmit = createEventHandler(async () => {
  const isPair = task.replies.length > 1;
  const savedAnswers = [...new FormData(getElement("task"))];
  const answer = Object.fromEntries(savedAnswers.map(([name, value]) => [name, isPair ? value : Number(value)]));
  // Only "Change my last answer" shows a task that this page has answered.
  const replace = Boolean(task.savedAnswers);
  try {
    const nextTask = await callApi(isPair ? "choice" : "scores", { rater, ticket: task.ticket, replace, ...answer });
    showTask(nextTask, { ...task, savedAnswers });
  } catch (error) {
    // If another tab has answered this item, continue with the next unanswered one.
    const nextTask = await callApi("next", { rater });
    if (!replace && nextTask.ticket !== task.ticket) showTask(nextTask);
    throw error;
  }
});
getElement("back").onclick = () => showTask(previous);
