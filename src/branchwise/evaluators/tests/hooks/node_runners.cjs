// Listen to node:test, Mocha, Jest and Vitest. Their reporters and their output stay as they are.
'use strict';

const { EventEmitter } = require('events');
const { readdirSync } = require('fs');
const Module = require('module');
const path = require('path');
const { pathToFileURL } = require('url');
const { inspect } = require('util');

// Show `listener` each event of every emitter in this process, until it returns true.
function untilFound(listener) {
  const { emit } = EventEmitter.prototype;
  let isFound = false;
  function overhear(...event) {
    if (!isFound && listener(this, ...event)) {
      isFound = true;
      if (EventEmitter.prototype.emit === overhear) EventEmitter.prototype.emit = emit;
    }
    return emit.apply(this, event);
  }
  EventEmitter.prototype.emit = overhear;
}

function describe(error) {
  if (!error || typeof error.stack !== 'string') return inspect(error);
  const { message, stack } = error;
  const text = stack.includes(message) ? stack : `${message}\n${stack}`;
  if (/\n/.test(error.diff)) return `${text}\n${error.diff}`;
  if (error.code === 'ERR_ASSERTION' || !('expected' in error)) return text;
  return `${text}\nExpected: ${inspect(error.expected)}\nActual: ${inspect(error.actual)}`;
}

// `node --test` gives each file a process, and those report. So does a file that is run directly.
function nodeTest({ script, Report, exitedBy }) {
  const isChild = Boolean(process.env.NODE_TEST_CONTEXT);
  const isParent = !isChild && process.execArgv.includes('--test');
  if (isParent && !/test-isolation[= ]none/.test(process.execArgv.join(' '))) return;
  let report = isChild && new Report('node');
  let hasTests = false;

  function listen(stream) {
    const titles = [];
    const finish = (status) => ({ name, nesting, file, skip, todo, details }) => {
      const isSet = (flag) => flag !== undefined && flag !== false;
      const { error, type } = details;
      const id = report.id(isParent ? file : script, [...titles.slice(0, nesting), name]);
      const detail = error && describe(error.cause || error);
      if (isSet(skip) || isSet(todo)) report.add(isSet(skip) ? 'skipped' : 'optional', id);
      else if (type !== 'suite') report.add(status, id, detail);
      else if (error && error.failureType !== 'subtestsFailed') report.add('unloaded', id, detail);
    };
    stream.on('test:start', ({ name, nesting }) => { titles[nesting] = name; });
    stream.on('test:pass', finish('passed'));
    stream.on('test:fail', finish('failed'));
    stream.on('test:plan', ({ nesting }) => nesting || report.end());
  }

  function isRunner(emitter, event) {
    if (!/^test:/.test(String(event)) || emitter.constructor.name !== 'TestsStream') return false;
    hasTests = true;
    report = report || new Report('node');
    listen(emitter);
    return true;
  }

  // The runner adds a listener for this event before it announces any test.
  function onListener(name) {
    if (name !== 'beforeExit' || !/test_runner\/harness/.test(process.moduleLoadList)) return;
    process.off('newListener', onListener);
    untilFound(isRunner);
  }

  if (isParent) untilFound(isRunner);
  else process.on('newListener', onListener);
  process.on('exit', (code) => {
    if (isChild && !hasTests) report.add(code ? 'unloaded' : 'exited', report.id(script, []));
    if (report && (!hasTests || exitedBy() === script)) report.end();
  });
}

function mocha({ script, Report }) {
  if (!/\/mocha\/(bin|lib\/cli)\//.test(script)) return;
  const ids = new Map(); // A test may fail after it has passed.
  let report;
  untilFound((emitter, event) => {
    const isStart = event === 'start' && emitter.suite && emitter.suite.root;
    if (event === 'pre-require' || isStart) report = report || new Report('mocha');
    if (!isStart) return false;
    let ended = 0;
    const add = (status) => (test, error) => {
      if (!ids.has(test)) ids.set(test, report.id(test.file, test.titlePath()));
      const isStandIn = status === 'failed' && test.type !== 'test';
      report.add(isStandIn ? 'unloaded' : status, ids.get(test), error && describe(error));
    };
    emitter.on('pass', add('passed')).on('fail', add('failed')).on('pending', add('skipped'));
    // Some suites call process.exit in their last hook.
    emitter.on('test end', () => ++ended === emitter.total && report.end());
    emitter.on('end', () => report.end());
    return true;
  });
}

// Every program that runs Jest calls runCLI, which hands each file's results to addResult.
function jest({ Report, addVariables }) {
  let report;
  const wrappers = {
    '@jest/core': ['runCLI', (runCLI) => async (options, ...rest) => {
      const onlyTells = options.listTests || options.showConfig || options.clearCache;
      if (report || onlyTells) return runCLI(options, ...rest);
      report = new Report('jest');
      const outcome = await runCLI(options, ...rest);
      report.end();
      report = null;
      addVariables();
      return outcome;
    }],
    '@jest/test-result': ['addResult', (addResult) => (all, file) => {
      if (report) addFile(file);
      return addResult(all, file);
    }],
  };

  function addFile({ testFilePath, testResults, testExecError, failureMessage, displayName }) {
    const project = displayName && displayName.name;
    for (const { ancestorTitles, title, status, failureMessages } of testResults) {
      const id = report.id(testFilePath, [project, ...ancestorTitles, title]);
      const detail = status === 'failed' ? failureMessages.join('\n') : '';
      report.add(status === 'passed' || status === 'failed' ? status : 'skipped', id, detail);
    }
    if (!testExecError) return;
    report.add('unloaded', report.id(testFilePath, [project]), failureMessage || '');
  }

  const load = Module._load;
  Module._load = function loadWrapped(request, ...rest) {
    const loaded = load.call(this, request, ...rest);
    if (!/^@jest\//.test(request) || !wrappers[request]) return loaded;
    const [name, wrap] = wrappers[request];
    const properties = Object.getOwnPropertyDescriptors(loaded);
    properties[name] = { value: wrap(loaded[name]), enumerable: true };
    return Object.defineProperties({}, properties);
  };
}

function vitest({ script, Report, hideVariables }) {
  const [, top] = /^(.*)\/(?:vitest\.mjs|(?<=\/vitest\/)dist\/cli[^/]*)$/.exec(script) || [];
  if (!top) return;
  hideVariables();
  const load = (name) => import(pathToFileURL(path.join(top, 'dist', name)).href);
  let report;

  function addTask(task, file, titles, isBroken) {
    const { state, errors = [] } = task.result || {};
    const id = report.id(file, titles);
    const detail = errors.map(describe).join('\n');
    const hasError = state === 'fail' && errors.length > 0;
    if (task.tasks) {
      if (hasError) report.add('unloaded', id, detail);
      for (const inner of task.tasks) {
        addTask(inner, file, [...titles, inner.name], isBroken || hasError);
      }
    } else if (state === 'pass' || state === 'fail') {
      report.add(state === 'pass' ? 'passed' : 'failed', id, state === 'fail' ? detail : '');
    } else if (!isBroken) { // A hook that fails leaves the tests of its suite skipped.
      report.add('skipped', id);
    }
  }

  function begin(context) {
    if (report) return;
    report = new Report('vitest');
    const tell = context.report;
    let hasEnded = false;
    context.report = function overhear(event, ...rest) {
      if (!hasEnded && (event === 'onFinished' || event === 'onTestRunEnd')) {
        hasEnded = true;
        this.state.getFiles().forEach((file) => addTask(file, file.filepath, [file.projectName]));
        report.end();
      }
      return tell.call(this, event, ...rest);
    };
    process.on('exit', () => context.state.getPaths().length || report.end()); // It found no file.
  }

  function before(prototype, name, action) {
    const method = prototype[name];
    prototype[name] = function withAction(...values) {
      action(this, ...values);
      return method.apply(this, values);
    };
  }

  async function hook() {
    // The context's class is not public, but its chunk exports it. Version 1 has no such chunk.
    const names = readdirSync(`${top}/dist/chunks`).filter((name) => /^cli-api.*\.js$/.test(name));
    const chunks = await Promise.all(names.map((name) => load(`chunks/${name}`)));
    const exported = chunks.flatMap((chunk) => Object.values(chunk));
    const Vitest = exported.find((each) => each && each.name === 'Vitest');
    if (Vitest) return before(Vitest.prototype, 'start', begin);
    const reporters = await load('reporters.js').catch(() => load('node.js'));
    for (const { prototype } of Object.values(reporters)) {
      if (prototype && prototype.onInit) before(prototype, 'onInit', (_, given) => begin(given));
    }
  }

  const hooked = hook().catch(() => {}); // Vitest itself will say why it cannot be loaded.
  // The main script has to wait, or it could start the tests first.
  const { runMain } = Module;
  Module.runMain = (...values) => hooked.then(() => runMain(...values));
}

module.exports = (tools) => [nodeTest, mocha, jest, vitest].forEach((listen) => listen(tools));
