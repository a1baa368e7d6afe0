//! Turns one chunk's records into events.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use vramwhy_format::{self as format, Layer, Modes, Record, TensorAlloc, TensorFree, split_record};

use super::event::*;
use super::limits::{self, DEVICES, LARGEST_COUNT};
use super::{Frame, Module, ModuleCall, ScopeId, StackId, Stacks};

/// The definitions and running values of one chunk.
#[derive(Default)]
pub struct Decoder {
    texts: FxHashMap<u32, Arc<str>>,
    modules: FxHashMap<u32, Arc<Module>>,
    stacks: FxHashMap<u32, StackId>,
    scopes: FxHashMap<u32, ScopeId>,
    /// Microseconds since recording began.
    pub time: u64,
    device: u32,
    thread: u32,
    scope: ScopeId,
    last_serial: u64,
    last_address: u64,
}

fn string(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Decoder {
    /// The next event in `input`. At a malformed record it stops, and leaves `input` not empty.
    #[inline(always)]
    pub fn next(&mut self, input: &mut &[u8], stacks: &mut Stacks) -> Option<Event> {
        loop {
            let (tag, payload, rest) = split_record(input).ok()?;
            // Nearly every record is one of these two, so they skip the general way.
            let event = match tag {
                TensorAlloc::TAG => Event::Tensor(self.new_tensor(TensorAlloc::from_payload(payload).ok()?)?),
                TensorFree::TAG => {
                    let back = TensorFree::from_payload(payload).ok()?.back;
                    Event::TensorFree { serial: self.last_serial.wrapping_sub(back) }
                }
                _ => match self.other(input, stacks)? {
                    Some(event) => return Some(event),
                    None => continue,
                },
            };
            *input = rest;
            return Some(event);
        }
    }

    #[inline(always)]
    fn new_tensor(&mut self, block: TensorAlloc) -> Option<Tensor> {
        let size = Some(block.size as u64).filter(|&size| size <= limits::LARGEST_SIZE)?;
        self.last_serial += 1;
        self.last_address = self.last_address.wrapping_add_signed(block.step);
        Some(Tensor {
            serial: self.last_serial,
            device: self.device,
            address: self.last_address,
            size,
            requested: block.padding.and_then(|padding| size.checked_sub(padding)),
            stack: self.stack(block.stack),
            born: self.time,
            thread: self.thread,
            scope: self.scope,
        })
    }

    #[inline(never)]
    fn other(&mut self, input: &mut &[u8], stacks: &mut Stacks) -> Option<Option<Event>> {
        let mut rest = *input;
        let record = Record::decode(&mut rest).ok().filter(limits::allow)?;
        *input = rest;
        Some(self.interpret(record, stacks))
    }

    fn text(&self, id: u32) -> Arc<str> {
        self.texts.get(&id).cloned().unwrap_or_default()
    }

    #[inline]
    fn stack(&self, id: u32) -> StackId {
        self.stacks.get(&id).copied().unwrap_or_default()
    }

    fn scope(&self, id: u32) -> ScopeId {
        self.scopes.get(&id).copied().unwrap_or_default()
    }

    fn origin(&self, api: u32, python: u32, native: u32) -> Origin {
        Origin { api: self.text(api), python: self.stack(python), native: self.stack(native) }
    }

    fn define(&mut self, id: u32, parent: u32, frame: Frame, stacks: &mut Stacks) {
        self.stacks.insert(id, stacks.call(self.stack(parent), frame));
    }

    /// `None` for a record that only defines something or moves a running value.
    #[inline]
    fn interpret(&mut self, record: Record<'_>, stacks: &mut Stacks) -> Option<Event> {
        match record {
            Record::Text(text) => drop(self.texts.insert(text.id, stacks.text(text.bytes))),
            Record::Module(format::Module { id, path, build_id }) => {
                self.modules.insert(
                    id,
                    Arc::new(Module { path: OsStr::from_bytes(path).into(), build_id: build_id.into() }),
                );
            }
            Record::PythonCall(format::PythonCall { id, parent, file, function, line }) => {
                self.define(
                    id,
                    parent,
                    Frame::Python { file: self.text(file), function: self.text(function), line },
                    stacks,
                );
            }
            Record::NativeCall(format::NativeCall { id, parent, module, offset }) => {
                self.define(
                    id,
                    parent,
                    Frame::Native { module: self.modules.get(&module).cloned(), offset },
                    stacks,
                );
            }
            Record::BackwardCall(call) => self.define(call.id, call.parent, Frame::Backward, stacks),
            Record::Scope(format::Scope { id, parent, modes, module, class }) => {
                let call = (module != 0).then(|| ModuleCall { address: module, class: self.text(class) });
                self.scopes
                    .insert(id, stacks.scopes.enter(self.scope(parent), Modes::from_bits(modes), call));
            }
            Record::InScope(scope) => self.scope = self.scope(scope.id),
            Record::Position(position) => {
                (self.time, self.last_serial) = (position.time, position.last_serial)
            }
            Record::Clock(clock) => self.time = self.time.saturating_add(clock.elapsed).min(LARGEST_COUNT),
            Record::Thread(thread) => (self.thread, self.device) = (thread.id, thread.device),
            _ => return self.event(record),
        }
        None
    }

    #[inline]
    fn event(&mut self, record: Record<'_>) -> Option<Event> {
        Some(match record {
            Record::HeldTensor(format::HeldTensor {
                serial,
                device,
                address,
                size,
                requested,
                stack,
                born,
                thread,
                scope,
                pool: _,
            }) => {
                let requested = Some(requested).filter(|&bytes| bytes != 0);
                Event::Tensor(Tensor {
                    serial,
                    device,
                    address,
                    size,
                    requested,
                    stack: self.stack(stack),
                    born,
                    thread,
                    scope: self.scope(scope),
                })
            }
            Record::Allocation(format::Allocation {
                id,
                kind,
                device,
                address,
                size,
                api,
                python,
                native,
                born,
                parent,
                range,
                thread,
            }) => {
                let origin = self.origin(api, python, native);
                Event::Allocation(Allocation {
                    id,
                    kind,
                    device,
                    address,
                    size,
                    origin,
                    born,
                    parent,
                    range,
                    thread,
                })
            }
            Record::Failure(format::Failure {
                layer,
                api,
                code,
                kind,
                device,
                size,
                free,
                python,
                native,
                stream,
                pool: _,
            }) => {
                let origin = self.origin(api, python, native);
                Event::Failure(Failure {
                    layer,
                    code,
                    kind,
                    device: device.filter(|&device| device < DEVICES),
                    size,
                    free,
                    stream,
                    origin,
                    time: self.time,
                    thread: self.thread,
                    scope: if layer == Layer::Pool { self.scope } else { ScopeId::default() },
                })
            }
            Record::Process(process) => Event::Process(Box::new(identity(&process))),
            Record::Setting(setting) => {
                Event::Setting { name: string(setting.name), value: string(setting.value) }
            }
            Record::Fact(fact) => Event::Fact { key: string(fact.key), value: string(fact.value) },
            Record::Device(device) => Event::Device {
                ordinal: device.ordinal,
                card: Card { uuid: uuid(device.uuid), name: string(device.name), total: device.total },
            },
            Record::Totals(totals) => Event::Totals(totals),
            Record::Free(free) => Event::Free { id: free.id },
            Record::Segment(segment) => Event::Segment(segment),
            Record::PoolTotals(totals) => Event::PoolTotals(totals),
            Record::Reading(reading) => Event::Reading(reading),
            Record::MemPoolReserve(reserve) => Event::MemPoolReserve(reserve),
            Record::Backward(backward) => Event::Backward { stack: self.stack(backward.stack) },
            Record::PythonShutdown(format::PythonShutdown { exception, message }) => {
                Event::PythonShutdown((!exception.is_empty()).then(|| Exception {
                    name: string(exception),
                    message: string(&format::mask_text(message)),
                }))
            }
            Record::Census(census) => Event::Census { number: census.number },
            Record::Exit(exit) => Event::Exit { status: exit.status },
            Record::Stopped(stopped) => Event::Stopped { reason: string(stopped.reason) },
            _ => return None,
        })
    }
}

fn identity(process: &format::Process<'_>) -> Identity {
    let command = process.command.strip_suffix(&[0]).unwrap_or(process.command);
    Identity {
        pid: process.pid,
        parent_pid: process.parent_pid,
        host: string(process.host),
        started_us: process.started_us,
        loaded_us: process.loaded_us,
        start_ticks: process.start_ticks,
        pid_scope: string(process.pid_scope),
        directory: string(process.directory),
        command: format::mask_arguments(command.split(|&byte| byte == 0)),
    }
}

/// As `nvidia-smi -L` prints it.
fn uuid(bytes: &[u8]) -> String {
    let dash_before = |index| if [0, 4, 6, 8, 10].contains(&index) { "-" } else { "" };
    bytes
        .iter()
        .enumerate()
        .fold("GPU".to_owned(), |text, (index, byte)| format!("{text}{}{byte:02x}", dash_before(index)))
}
