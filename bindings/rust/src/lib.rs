//! Records spans, marks, counters and flows on a tracebus shared-memory trace bus.
//!
//! ```no_run
//! let _query = tracebus::span!("db.query", rows = 3, table = "users");
//! tracebus::mark!("cache.miss");
//! ```
//!
//! The first event opens the bus. A service that uses `tracing` needs only `tracebus::init()`.

#![warn(missing_docs)]

#[doc(hidden)]
mod ffi;
#[cfg(feature = "tracing")]
mod fields;
#[cfg(feature = "tracing")]
mod layer;
#[doc(hidden)]
mod site;
mod value;

use std::io;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::Once;

#[cfg(feature = "tracing")]
pub use layer::{init, layer, Layer};
pub use value::{Number, ToValue, Value};

/// What the macros expand to.
#[doc(hidden)]
pub mod private {
    pub use crate::ffi::Kind;
    pub use crate::site::Callsite;

    pub fn level(number: &impl crate::Number) -> crate::Value<'_> {
        number.to_value()
    }
}

/// Opens the bus, as the first event would, and tells whether that worked. The `TRACEBUS_`
/// variables give the settings. After a failure the program runs on, untraced.
pub fn open() -> io::Result<()> {
    static OPEN: Once = Once::new();
    static RESULT: AtomicI32 = AtomicI32::new(0);
    // SAFETY: the options may be null. Once orders the store before the load.
    OPEN.call_once(|| RESULT.store(unsafe { ffi::tbus_open(std::ptr::null()) }, Ordering::Relaxed));
    match RESULT.load(Ordering::Relaxed) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}

/// A fresh id for a flow, which is never 0.
pub fn flow_id() -> u64 {
    // SAFETY: it has no precondition.
    unsafe { ffi::tbus_flow_id() }
}

/// A span of [`span!`], which ends when it is dropped.
///
/// It belongs to its thread, so a task that may move cannot hold it across an `await`:
///
/// ```compile_fail
/// fn spawn(_: impl Send) {}
/// spawn(tracebus::span!("request"));
/// ```
#[must_use = "the span ends when this is dropped; write `let _span = ...`"]
pub struct Span {
    scope: Option<site::Scope>,
    on_one_thread: PhantomData<*const ()>,
}

impl Span {
    #[inline]
    fn new(scope: Option<site::Scope>) -> Span {
        Span { scope, on_one_thread: PhantomData }
    }
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if let Some(scope) = &self.scope {
            scope.end();
        }
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __event {
    ($method:ident, $kind:ident, $name:expr, [$($operand:literal: $first:expr)?]
     $(, $field:ident $(= $value:expr)?)* $(,)?) => {
        $crate::private::Callsite::$method(
            {
                static CALLSITE: $crate::private::Callsite = $crate::private::Callsite::new(
                    $crate::private::Kind::$kind, $name, &[$($operand,)? $(stringify!($field)),*]);
                &CALLSITE
            },
            &[$($first,)? $($crate::__value!($field $(= $value)?)),*],
        )
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __value {
    ($field:ident) => {
        $crate::ToValue::to_value(&$field)
    };
    ($field:ident = $value:expr) => {
        $crate::ToValue::to_value(&$value)
    };
}

/// Begins a [`Span`]: `span!("db.query", rows = 3, table)`. A field's name alone takes the variable
/// of that name.
#[macro_export]
macro_rules! span {
    ($name:expr $(, $($fields:tt)*)?) => {
        $crate::__event!(begin, Begin, $name, [] $(, $($fields)*)?)
    };
}

/// Records a moment: `mark!("cache.miss", key)`.
#[macro_export]
macro_rules! mark {
    ($name:expr $(, $($fields:tt)*)?) => {
        $crate::__event!(emit, Mark, $name, [] $(, $($fields)*)?)
    };
}

/// Records a moment, and asks the flight recorder for a snapshot.
#[macro_export]
macro_rules! trigger {
    ($name:expr $(, $($fields:tt)*)?) => {
        $crate::__event!(emit, Trigger, $name, [] $(, $($fields)*)?)
    };
}

/// Records a level: `counter!("queue.depth", queue.len())`.
#[macro_export]
macro_rules! counter {
    ($name:expr, $level:expr $(, $($fields:tt)*)?) => {
        $crate::__event!(emit, Counter, $name, ["value": $crate::private::level(&$level)]
            $(, $($fields)*)?)
    };
}

/// Records that a piece of work sets out: `flow_begin!("job", id)`. Send the id along with it.
#[macro_export]
macro_rules! flow_begin {
    ($name:expr, $id:expr $(, $($fields:tt)*)?) => {
        $crate::__event!(emit, FlowBegin, $name, ["id": $crate::Value::U64($id)] $(, $($fields)*)?)
    };
}

/// Records that the work of this id has arrived here.
#[macro_export]
macro_rules! flow_step {
    ($name:expr, $id:expr $(, $($fields:tt)*)?) => {
        $crate::__event!(emit, FlowStep, $name, ["id": $crate::Value::U64($id)] $(, $($fields)*)?)
    };
}

/// Records that the work of this id is done.
#[macro_export]
macro_rules! flow_end {
    ($name:expr, $id:expr $(, $($fields:tt)*)?) => {
        $crate::__event!(emit, FlowEnd, $name, ["id": $crate::Value::U64($id)] $(, $($fields)*)?)
    };
}
