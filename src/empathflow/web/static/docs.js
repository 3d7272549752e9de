import { callApi, createElement, createEventHandler, getElement } from "./page.js";

const BOUND_SYMBOLS = { minimum: "≥", exclusiveMinimum: ">", maximum: "≤", exclusiveMaximum: "<" };
let schemasByName;

// Return the alternatives of `schema`, with `$ref` and `anyOf` resolved.
function resolveVariants(schema) {
  if (schema.$ref) return [schemasByName[schema.$ref.split("/").pop()]];
  return schema.anyOf?.flatMap(resolveVariants) ?? [schema];
}

function formatType(schema) {
  return resolveVariants(schema)
    .map(({ type, items, enum: values }) => values?.join(" or ") ?? (items ? `list of ${formatType(items)}` : type))
    .join(" or ");
}

function formatBounds(schema) {
  return resolveVariants(schema)
    .flatMap((variant) => Object.entries(BOUND_SYMBOLS)
      .filter(([key]) => key in variant)
      .map(([key, symbol]) => `, ${symbol} ${variant[key]}`))
    .join("");
}

function createRow(...cellTexts) {
  return createElement("tr", {}, ...cellTexts.map((text) => createElement("td", {}, text)));
}

function createFieldRows(schema, prefix = "") {
  return resolveVariants(schema).flatMap(({ properties = {}, required = [], items }) => {
    if (items) return createFieldRows(items, prefix);
    return Object.entries(properties).flatMap(([name, field]) => {
      const optionalNote = required.includes(name) ? "" : ", optional";
      const description = `${formatType(field)}${formatBounds(field)}${optionalNote}. ${field.description ?? ""}`;
      return [createRow(prefix + name, description), ...createFieldRows(field, `${prefix}${name}.`)];
    });
  });
}

function createBodyTable(title, body) {
  const rows = createFieldRows(body?.content?.["application/json"]?.schema ?? {});
  return rows.length ? [createElement("h3", {}, title), createElement("table", {}, ...rows)] : [];
}

function createErrorTable(responses) {
  const rows = Object.entries(responses)
    .filter(([status]) => status >= 400)
    .map(([status, { description }]) => createRow(status, description));
  return [createElement("h3", {}, "Errors"), createElement("table", {}, ...rows)];
}

function appendSection(title, ...children) {
  const heading = createElement("h2", {}, title);
  getElement("routes").append(createElement("section", { className: "card" }, heading, ...children));
}

createEventHandler(async () => {
  const { paths, components } = await callApi("openapi.json");
  schemasByName = components.schemas;
  for (const [path, methods] of Object.entries(paths)) {
    for (const [method, { description, requestBody, responses }] of Object.entries(methods)) {
      appendSection(
        `${method.toUpperCase()} ${path}`,
        createElement("p", {}, description),
        ...createBodyTable("Request", requestBody),
        ...createBodyTable("Response", responses[200]),
        ...createErrorTable(responses),
      );
    }
  }
  appendSection("Error response", createElement("table", {}, ...createFieldRows(schemasByName.ErrorResponse)));
})();
