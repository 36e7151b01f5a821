// The files that a person chose, each as { file, path }. A folder's files keep their paths in it.

const TOP_BYTES = 2 ** 20;
const TEXT_NAME = /\.(csv|tsv|txt|ndjson|jsonl)$/i;
const GZIP_START = 0x1f;

export const picked = (files) => [...files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));

// The whole page takes the drop, so that a near miss does not open the file in the tab.
export function onDrop(take) {
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dragging", type === "dragover");
      if (type === "drop") take(event);
    });
  }
}

export async function dropped(transfer) {
  // The entries are available only during the drop event, so read them before any await.
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  return entries.some((entry) => entry.isDirectory) ? filesUnder(entries) : picked(transfer.files);
}

async function filesUnder(entries) {
  const found = [];
  for (const entry of entries) {
    if (entry.isFile) {
      found.push({ file: await new Promise((...ends) => entry.file(...ends)), path: entry.fullPath.slice(1) });
      continue;
    }
    const reader = entry.createReader();
    // A reader returns the entries in batches, and then an empty batch.
    for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
      found.push(...(await filesUnder(some)));
    }
  }
  return found;
}

// Cuts each text file to the start that a preview needs. No file is left out, because the service
// decides from all their names which of them make one log.
export function topsOf(files) {
  return Promise.all(
    files.map(async ({ file, path }) => {
      const isLongText = file.size > TOP_BYTES && TEXT_NAME.test(path);
      const isCut = isLongText && new Uint8Array(await file.slice(0, 1).arrayBuffer())[0] !== GZIP_START;
      return { file: isCut ? file.slice(0, TOP_BYTES) : file, path, isCut };
    }),
  );
}

export function describe(files) {
  const tops = [...new Set(files.map(({ path }) => path.split("/")[0]))];
  const names = tops.slice(0, 3).join(", ") + (tops.length > 3 ? ", …" : "");
  return files.length > 1 ? `${names} (${files.length.toLocaleString("en-US")} files)` : names;
}
