// A panel's rows as CSV, and its chart as SVG or PNG.

const PNG_SCALE = 3;

function toCsv({ parts, rows }) {
  const columns = parts[0]?.columns ?? [];
  // The build lists a harmless form of each text that a spreadsheet would run as a formula.
  const inert = new Map(parts.flatMap((part) => part.columns).flatMap((column) =>
    Object.entries(column.inert ?? {}).map(([level, text]) => [column.levels[level], text])));
  const cell = (value) =>
    typeof value === "string" ? `"${(inert.get(value) ?? value).replaceAll('"', '""')}"` : String(value ?? "");
  const lines = [columns.map(({ heading }) => heading), ...rows.map((row) => columns.map(({ name }) => row[name]))];
  // The byte-order mark makes Excel read the file as UTF-8.
  return `\ufeff${lines.map((line) => line.map(cell).join(",")).join("\r\n")}\r\n`;
}

async function toImage(view, format) {
  if (format === "svg") return new Blob([await view.toSVG()], { type: "image/svg+xml" });
  const canvas = await view.toCanvas(PNG_SCALE);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

function save(blob, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
