// Functions shared by the pages. Text is inserted only as text nodes, never as HTML.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Send a GET, or a POST if `body` is given. On 401, prompt for the API key, store it for this tab and retry.
export async function callApi(path, body) {
  const apiKey = sessionStorage.getItem("key") ?? "";
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${apiKey}` };
  const options = body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server is not responding. Try again in a moment.");
  });
  if (response.status === 401) {
    const enteredKey = prompt(apiKey ? "The API key is invalid. Enter it again:" : "Enter the server's API key:");
    if (enteredKey !== null) {
      sessionStorage.setItem("key", enteredKey.replace(/[^!-~]/g, ""));
      return callApi(path, body);
    }
  }
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response.headers.get("Content-Type").includes("json") ? response.json() : response.text();
}

// Return a handler that runs `action`, ignores events while it is running, and displays any error.
export function createEventHandler(action) {
  let isRunning = false;
  return async (event) => {
    event?.preventDefault();
    if (isRunning) return;
    isRunning = true;
    getElement("error").textContent = "";
    try {
      await action(event);
    } catch (error) {
      getElement("error").textContent = error.message;
    } finally {
      isRunning = false;
    }
  };
}
