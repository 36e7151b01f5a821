// The files that a person chose, each as { file, path }. A folder's files keep their paths in it.

const TOP_BYTES = 2 ** 20;
const TEXT_NAME = /\.(csv|tsv|txt|ndjson|jsonl)$/i;
const GZIP_START = 0x1f;

export const picked = (files) => [...files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));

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

// Reduces a large log to what a preview needs: one file, and only the start of a text file.
export async function sampleOf(files) {
  const size = files.reduce((sum, { file }) => sum + file.size, 0);
  const isMinari = files.some(({ file }) => file.name === "metadata.json");
  if (size <= TOP_BYTES || isMinari) return files;
  const { file, path } = files.reduce((most, each) => (each.file.size > most.file.size ? each : most));
  const [first] = new Uint8Array(await file.slice(0, 1).arrayBuffer());
  const isCut = file.size > TOP_BYTES && TEXT_NAME.test(path) && first !== GZIP_START;
  return [{ file: isCut ? file.slice(0, TOP_BYTES) : file, path, isCut }];
}

export function describe(files) {
  const tops = [...new Set(files.map(({ path }) => path.split("/")[0]))];
  const names = tops.slice(0, 3).join(", ") + (tops.length > 3 ? ", …" : "");
  return files.length > 1 ? `${names} (${files.length.toLocaleString("en-US")} files)` : names;
}
