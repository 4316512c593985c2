// Wait for a Node process to start a runner, and notice a script that is ended early.
// NODE_OPTIONS has every process require this file. recording.py describes what it writes.
'use strict';

const fs = require('fs');
const path = require('path');

const { openSync, writeSync } = fs; // Tests may replace these.
const { stringify } = JSON;
const folder = __dirname;
const root = fs.readFileSync(path.join(folder, 'root'), 'utf8');
// Each line has a variable's name, the separator of its entries, and the entry that we add.
const added = fs.readFileSync(path.join(folder, 'variables'), 'utf8')
  .split('\n').filter(Boolean).map((line) => line.split('\t'));

function addVariables() {
  for (const [name, separator, entry] of added) {
    const value = process.env[name] || '';
    if (!value.includes(entry)) process.env[name] = value ? entry + separator + value : entry;
  }
}

function hideVariables() {
  for (const [name, separator, entry] of added) {
    const value = process.env[name] || '';
    if (value === entry) delete process.env[name];
    else if (value.includes(entry)) {
      process.env[name] = value.replace(entry + separator, '').replace(separator + entry, '');
    }
  }
}

// Create the next numbered file, and return a function that writes to it.
function newFile(subfolder, prefix) {
  for (let number = 1; ; number++) {
    try {
      const descriptor = openSync(path.join(folder, subfolder, prefix + number), 'wx');
      return (text) => writeSync(descriptor, text);
    } catch (error) {
      if (error.code !== 'EEXIST') return () => {}; // The process has less access than the check.
    }
  }
}

function inRepository(file) {
  return file && file.startsWith(`${root}/`) ? file.slice(root.length + 1) : file;
}

// Write the outcomes of one run of a runner.
class Report {
  constructor(runner) {
    this.write = newFile('reports', `${runner}.`);
    this.counts = new Map();
    hideVariables();
  }

  // Make a new test's id of its file and its titles. Tests with the same titles are numbered.
  id(file, titles) {
    const id = [inRepository(file), ...titles].filter(Boolean).join(' > ');
    this.counts.set(id, (this.counts.get(id) || 0) + 1);
    return this.counts.get(id) === 1 ? id : `${id} (${this.counts.get(id)})`;
  }

  add(status, id, detail = '') {
    const ends = detail.length < 20000 ? [detail] : [detail.slice(0, 10000), detail.slice(-10000)];
    this.write(`${stringify([status, id, ends.join('\n[...]\n')])}\n`);
  }

  end() {
    this.write('["end"]\n');
  }
}

// Return the file that has called process.exit, if that is why the process is exiting.
function exitedBy() {
  const { prepareStackTrace, stackTraceLimit } = Error;
  Object.assign(Error, { prepareStackTrace: (_, frames) => frames, stackTraceLimit: 50 });
  const frames = new Error().stack;
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  if (!Array.isArray(frames)) return '';
  const at = frames.findIndex((frame) => /per_thread/.test(frame.getFileName()));
  const caller = at < 0 ? null : frames.slice(at + 1).find((frame) => frame.getFileName());
  const file = caller ? caller.getFileName() : '';
  return file.startsWith('file:') ? require('url').fileURLToPath(file) : file;
}

function mainScript() {
  try {
    return require.resolve(path.resolve(process.argv[1]));
  } catch (_) {
    return ''; // It was given with --eval, or on standard input.
  }
}

function isInstalled(file) {
  return file.includes('/node_modules/');
}

function watchScript(script) {
  if (script ? isInstalled(script) : !/assert|throw|exit/.test(process._eval)) return;
  process.on('exit', () => {
    const file = exitedBy();
    const isOtherCode = path.isAbsolute(file) && file !== script && !isInstalled(file);
    if (isOtherCode) newFile('scripts', '')(script || '-');
  });
}

if (require('worker_threads').isMainThread) {
  addVariables(); // A wrapper may have dropped some.
  const script = mainScript();
  watchScript(script);
  require('./node_runners.cjs')({ script, Report, hideVariables, addVariables, exitedBy });
}
