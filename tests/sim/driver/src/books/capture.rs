//! Streams, and what capturing one forbids.

use std::cell::Cell;

use simgpu_common::abi::{Handle, ensure};
use simgpu_common::status::*;

use super::Books;
use super::contexts::{self, Owner};
use super::graphs::Node;

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;
const LEGACY_STREAM: Handle = 1;
const PER_THREAD_STREAM: Handle = 2;
pub const NON_BLOCKING: u32 = 1;

thread_local! {
    static THREAD_MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

fn this_thread() -> usize {
    THREAD_MODE.with(|mode| std::ptr::from_ref(mode) as usize)
}

pub fn exchange_thread_mode(mode: u32) -> Result<u32> {
    ensure(mode <= RELAXED)?;
    Ok(THREAD_MODE.replace(mode))
}

/// A stream argument, before the null and special values are given their meaning.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct StreamArg(pub Handle);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamId {
    Legacy,
    OfThread(usize),
    Created(Handle),
}

impl StreamArg {
    pub fn id(self, null_is_per_thread: bool) -> StreamId {
        match self.0 {
            0 if null_is_per_thread => StreamId::OfThread(this_thread()),
            PER_THREAD_STREAM => StreamId::OfThread(this_thread()),
            0 | LEGACY_STREAM => StreamId::Legacy,
            handle => StreamId::Created(handle),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Stream {
    pub context: Handle,
    pub flags: u32,
    pub priority: i32,
}

pub struct Capture {
    /// The one that began it, then those that joined by waiting for its events.
    streams: Vec<StreamId>,
    mode: u32,
    thread: usize,
    blocks_legacy_stream: bool,
    pub invalidated: bool,
}

impl Books {
    pub fn stream(&self, id: StreamId) -> Result<Stream> {
        match id {
            StreamId::Created(handle) => self.streams.get(&handle).copied().ok_or(INVALID_HANDLE),
            _ => Ok(Stream { context: contexts::top().ok_or(INVALID_CONTEXT)?, flags: 0, priority: 0 }),
        }
    }

    pub fn stream_owner(&self, id: StreamId) -> Result<Owner> {
        self.owner(self.stream(id)?.context)
    }

    /// The graph into which the stream is capturing. Asking spoils nothing.
    pub fn capture_of(&self, id: StreamId) -> Result<Option<Handle>> {
        self.stream_owner(id)?;
        if id == StreamId::Legacy && self.captures.values().any(|capture| capture.blocks_legacy_stream) {
            return Err(CAPTURE_IMPLICIT);
        }
        Ok(self.captures.iter().find(|(_, capture)| capture.streams.contains(&id)).map(|(&graph, _)| graph))
    }

    /// As `capture_of`, for a call that puts work on the stream.
    pub fn destination(&mut self, id: StreamId) -> Result<Option<Handle>> {
        match self.capture_of(id) {
            Ok(Some(graph)) if self.captures[&graph].invalidated => Err(CAPTURE_INVALIDATED),
            Err(CAPTURE_IMPLICIT) => {
                self.spoil(|capture| capture.blocks_legacy_stream).or(Err(CAPTURE_IMPLICIT)).map(|()| None)
            }
            other => other,
        }
    }

    /// Whether the work is to run now. If the stream is capturing, it becomes a node instead.
    pub fn submit(&mut self, id: StreamId, node: Node) -> Result<bool> {
        match self.destination(id)? {
            Some(graph) => self.add_node(graph, node).map(|_| false),
            None => {
                self.progress.launch();
                Ok(true)
            }
        }
    }

    fn spoil(&mut self, forbids: impl Fn(&Capture) -> bool) -> Result {
        let mut result = Ok(());
        for capture in self.captures.values_mut().filter(|capture| forbids(capture)) {
            capture.invalidated = true;
            result = Err(CAPTURE_UNSUPPORTED);
        }
        result
    }

    /// Fails, and spoils the captures that object, unless the calling thread is in relaxed mode.
    pub fn forbid_during_capture(&mut self) -> Result {
        if self.captures.is_empty() {
            return Ok(());
        }
        let (mode, thread) = (THREAD_MODE.get(), this_thread());
        self.spoil(|capture| {
            let own = capture.thread == thread && capture.mode != RELAXED;
            mode != RELAXED && (own || mode == GLOBAL && capture.mode == GLOBAL)
        })
    }

    /// A capturing stream has nothing to wait for, so no mode allows waiting for it.
    pub fn query_stream(&mut self, id: StreamId) -> Result {
        self.destination(id)?;
        self.spoil(|capture| capture.streams.contains(&id))?;
        self.forbid_during_capture()
    }

    pub fn begin_capture(&mut self, id: StreamId, mode: u32, graph: Option<Handle>) -> Result {
        ensure(mode <= RELAXED)?;
        if id == StreamId::Legacy {
            return Err(CAPTURE_UNSUPPORTED);
        }
        if self.capture_of(id)?.is_some() {
            return Err(ILLEGAL_STATE);
        }
        let graph = graph.unwrap_or_else(|| self.create_graph());
        self.graph_nodes(graph)?;
        let blocks_legacy_stream = self.stream(id)?.flags & NON_BLOCKING == 0;
        let capture = Capture {
            streams: vec![id],
            mode,
            thread: this_thread(),
            blocks_legacy_stream,
            invalidated: false,
        };
        self.captures.insert(graph, capture);
        Ok(())
    }

    pub fn end_capture(&mut self, id: StreamId) -> Result<Handle> {
        let graph = self.capture_of(id)?.ok_or(ILLEGAL_STATE)?;
        let capture = &self.captures[&graph];
        if capture.streams[0] != id {
            return Err(CAPTURE_UNMATCHED);
        }
        if capture.mode != RELAXED && capture.thread != this_thread() {
            return Err(CAPTURE_WRONG_THREAD);
        }
        if self.captures.remove(&graph).is_some_and(|capture| capture.invalidated) {
            self.destroy_graph(graph)?;
            return Err(CAPTURE_INVALIDATED);
        }
        Ok(graph)
    }

    pub fn record_event(&mut self, event: Handle, id: StreamId) -> Result {
        let capture = self.destination(id)?;
        *self.events.get_mut(&event).ok_or(INVALID_HANDLE)? = capture;
        self.progress.record(event);
        Ok(())
    }

    pub fn wait_for_event(&mut self, id: StreamId, event: Handle) -> Result {
        let already_capturing = self.destination(id)?.is_some();
        if let Some(graph) = self.events.get(&event).ok_or(INVALID_HANDLE)?
            && let Some(capture) = self.captures.get_mut(graph)
            && !already_capturing
        {
            capture.streams.push(id);
        }
        Ok(())
    }
}
