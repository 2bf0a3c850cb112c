//! The plain functions of `<tracebus/bus.h>`, and the numbers of `<tracebus/event.h>`.

use std::os::raw::{c_char, c_int, c_void};

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum Kind {
    Mark = 1,
    Begin = 2,
    Span = 4,
    Counter = 5,
    FlowBegin = 8,
    FlowStep = 9,
    FlowEnd = 10,
    Trigger = 12,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum Type {
    I64 = 1,
    U64 = 2,
    F64 = 3,
    Bool = 4,
    Str = 6,
    Bytes = 7,
}

#[repr(C)]
pub struct Field {
    pub name: *const c_char,
    pub kind: Type,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Value {
    pub bits: u64,
    pub size: u64,
}

extern "C" {
    pub fn tbus_open(options: *const c_void) -> c_int;
    pub fn tbus_flow_id() -> u64;
    pub fn tbus_site_new(
        kind: Kind,
        name: *const c_char,
        fields: *const Field,
        count: usize,
    ) -> *mut c_void;
    pub fn tbus_emit(site: *mut c_void, values: *const Value) -> u64;
    pub fn tbus_scope_end(site: *mut c_void, token: u64);
}

#[cfg(feature = "tracing")]
extern "C" {
    pub fn tbus_now() -> u64;
    pub fn tbus_task_switch(task: u64);
}
