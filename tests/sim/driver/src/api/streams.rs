//! Streams, events and stream capture. Work is done at once, though an event may say otherwise for a while.

use std::ffi::c_void;

use super::prelude::*;
use crate::books::capture::{Stream, StreamId, exchange_thread_mode};
use crate::books::contexts::{self, Kind};
use crate::books::graphs::Node;

fn create(out: Out<Handle>, context: Option<Handle>, flags: u32, priority: i32) -> Result {
    answer(out, |books| {
        let context = context.ok_or(INVALID_CONTEXT)?;
        books.owner(context)?;
        let handle = books.new_handle();
        books.streams.insert(handle, Stream { context, flags, priority });
        Ok(handle)
    })
}

fn create_event(out: Out<Handle>) -> Result {
    answer(out, |books| {
        books.current()?;
        let handle = books.new_handle();
        books.events.insert(handle, None);
        Ok(handle)
    })
}

fn query_event(event: Handle, books: &mut Books) -> Result {
    books.events.get(&event).ok_or(INVALID_HANDLE)?;
    books.forbid_during_capture()
}

/// A capture's id is its graph.
fn describe_capture(stream: StreamId, status: Out<u32>, id: Out<Handle>, graph_out: Out<Handle>) -> Result {
    answer(status, |books| {
        let Some(graph) = books.capture_of(stream)? else { return Ok(0) };
        put_if_wanted(id, graph);
        put_if_wanted(graph_out, graph);
        Ok(if books.captures[&graph].invalidated { 2 } else { 1 })
    })
}

entry_points! {
    [cuStreamCreate 2000] (out: Out<Handle>, flags: u32) { create(out, contexts::top(), flags, 0) }
    [cuStreamCreateWithPriority 5050] (out: Out<Handle>, flags: u32, priority: i32) {
        create(out, contexts::top(), flags, priority)
    }
    [cuGreenCtxStreamCreate 12050] (out: Out<Handle>, green: Handle, flags: u32, priority: i32) {
        create(out, Some(green), flags, priority)
    }
    [cuStreamDestroy 2000, cuStreamDestroy_v2 4000] (stream: Handle) {
        with_books(|books| books.streams.remove(&stream).map(drop).ok_or(INVALID_HANDLE))
    }
    [cuStreamGetCtx 9020, cuStreamGetCtx_ptsz 9020] (stream: StreamArg, out: Out<Handle>) {
        answer(out, |books| Ok(books.stream(stream.id(PER_THREAD))?.context))
    }
    [cuStreamGetCtx_v2 12050, cuStreamGetCtx_v2_ptsz 12050]
    (stream: StreamArg, out: Out<Handle>, green: Out<Handle>) {
        answer(out, |books| {
            let context = books.stream(stream.id(PER_THREAD))?.context;
            put_if_wanted(green, if books.context(context)?.kind == Kind::Green { context } else { 0 });
            Ok(books.owner(context)?.context)
        })
    }
    [cuStreamGetDevice 12080, cuStreamGetDevice_ptsz 12080] (stream: StreamArg, out: Out<Device>) {
        answer(out, |books| Ok(books.stream_owner(stream.id(PER_THREAD))?.device))
    }
    [cuStreamGetFlags 5050, cuStreamGetFlags_ptsz 7000] (stream: StreamArg, out: Out<u32>) {
        answer(out, |books| Ok(books.stream(stream.id(PER_THREAD))?.flags))
    }
    [cuStreamGetPriority 5050, cuStreamGetPriority_ptsz 7000] (stream: StreamArg, out: Out<i32>) {
        answer(out, |books| Ok(books.stream(stream.id(PER_THREAD))?.priority))
    }
    [cuStreamQuery 2000, cuStreamQuery_ptsz 7000] (stream: StreamArg) {
        with_books(|books| books.query_stream(stream.id(PER_THREAD)))
    }
    [cuStreamSynchronize 2000, cuStreamSynchronize_ptsz 7000] (stream: StreamArg) {
        with_books(|books| {
            books.query_stream(stream.id(PER_THREAD))?;
            books.progress.wait_for_all();
            books.shrink_pools();
            Ok(())
        })
    }
    [cuStreamWaitEvent 3020, cuStreamWaitEvent_ptsz 7000] (stream: StreamArg, event: Handle, _flags: u32) {
        with_books(|books| books.wait_for_event(stream.id(PER_THREAD), event))
    }
    [cuLaunchHostFunc 10000, cuLaunchHostFunc_ptsz 10000, cuLaunchHostFunc_v2 13010,
     cuLaunchHostFunc_v2_ptsz 13010]
    (stream: StreamArg, function: Option<extern "C" fn(*mut c_void)>, data: *mut c_void) {
        if with_books(|books| books.submit(stream.id(PER_THREAD), Node::HOST_CALL))? {
            required(function)?(data);
        }
        Ok(())
    }
    [cuStreamAddCallback 5000, cuStreamAddCallback_ptsz 7000]
    (stream: StreamArg, function: Option<extern "C" fn(Handle, i32, *mut c_void)>, data: *mut c_void,
     _flags: u32) {
        if with_books(|books| books.submit(stream.id(PER_THREAD), Node::HOST_CALL))? {
            required(function)?(stream.0, 0, data);
        }
        Ok(())
    }

    [cuEventCreate 2000] (out: Out<Handle>, _flags: u32) { create_event(out) }
    [cuIpcOpenEventHandle 4010] (out: Out<Handle>, _handle: IpcHandle) { create_event(out) }
    [cuIpcGetEventHandle 4010] (out: Out<IpcHandle>, _event: Handle) { put(out, IpcHandle([1; 64])) }
    [cuEventDestroy 2000, cuEventDestroy_v2 4000] (event: Handle) {
        with_books(|books| {
            books.progress.forget(event);
            books.events.remove(&event).map(drop).ok_or(INVALID_HANDLE)
        })
    }
    [cuEventRecord 2000, cuEventRecord_ptsz 7000, cuEventRecordWithFlags 11010,
     cuEventRecordWithFlags_ptsz 11010]
    (event: Handle, stream: StreamArg) {
        with_books(|books| books.record_event(event, stream.id(PER_THREAD)))
    }
    [cuEventQuery 2000] (event: Handle) {
        with_books(|books| {
            query_event(event, books)?;
            if books.progress.poll(event) { Ok(()) } else { Err(NOT_READY) }
        })
    }
    [cuEventSynchronize 2000] (event: Handle) {
        with_books(|books| {
            query_event(event, books)?;
            books.progress.wait_for(event);
            books.shrink_pools();
            Ok(())
        })
    }
    [cuEventElapsedTime 2000, cuEventElapsedTime_v2 12080] (milliseconds: Out<f32>) {
        put(milliseconds, 0.001)
    }

    [cuStreamBeginCapture 10000, cuStreamBeginCapture_ptsz 10000] (stream: StreamArg) {
        with_books(|books| books.begin_capture(stream.id(PER_THREAD), 0, None))
    }
    [cuStreamBeginCapture_v2 10010, cuStreamBeginCapture_v2_ptsz 10010] (stream: StreamArg, mode: u32) {
        with_books(|books| books.begin_capture(stream.id(PER_THREAD), mode, None))
    }
    [cuStreamBeginCaptureToGraph 12030, cuStreamBeginCaptureToGraph_ptsz 12030]
    (stream: StreamArg, graph: Handle, _after: Unused, _edges: Unused, _count: usize, mode: u32) {
        with_books(|books| books.begin_capture(stream.id(PER_THREAD), mode, Some(graph)))
    }
    [cuStreamEndCapture 10000, cuStreamEndCapture_ptsz 10000] (stream: StreamArg, out: Out<Handle>) {
        let graph = with_books(|books| books.end_capture(stream.id(PER_THREAD)));
        put_if_wanted(out, graph.unwrap_or(0));
        graph.map(drop)
    }
    [cuStreamIsCapturing 10000, cuStreamIsCapturing_ptsz 10000] (stream: StreamArg, status: Out<u32>) {
        describe_capture(stream.id(PER_THREAD), status, None, None)
    }
    [cuStreamGetCaptureInfo 10010, cuStreamGetCaptureInfo_ptsz 10010]
    (stream: StreamArg, status: Out<u32>, id: Out<Handle>) {
        describe_capture(stream.id(PER_THREAD), status, id, None)
    }
    [cuStreamGetCaptureInfo_v2 11030, cuStreamGetCaptureInfo_v2_ptsz 11030]
    (stream: StreamArg, status: Out<u32>, id: Out<Handle>, graph: Out<Handle>, after: Out<Unused>,
     count: Out<usize>) {
        [after, count].into_iter().for_each(|out| put_if_wanted(out, 0));
        describe_capture(stream.id(PER_THREAD), status, id, graph)
    }
    [cuStreamGetCaptureInfo_v3 12030, cuStreamGetCaptureInfo_v3_ptsz 12030]
    (stream: StreamArg, status: Out<u32>, id: Out<Handle>, graph: Out<Handle>, after: Out<Unused>,
     edges: Out<Unused>, count: Out<usize>) {
        [after, edges, count].into_iter().for_each(|out| put_if_wanted(out, 0));
        describe_capture(stream.id(PER_THREAD), status, id, graph)
    }
    [cuThreadExchangeStreamCaptureMode 10010] (mode: Out<u32>) {
        let mode = required(mode)?;
        *mode = exchange_thread_mode(*mode)?;
        Ok(())
    }
}
