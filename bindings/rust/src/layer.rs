//! A layer for `tracing`.
//!
//! A span of `tracing` is entered and left once for each poll of its future, on any thread. On the
//! bus it is one scope, from its first entry until it closes, in a task that runs while it is
//! entered. A span that is first entered directly within its parent joins the parent's task, and so
//! nests in it. Scopes of one task cannot overlap, so a sibling that runs beside it, as in `join!`,
//! gets a task of its own, and a flow from the parent. Any other span gets a task and no flow:
//! nothing shows that its parent waits for it.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Subscriber};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, SpanRef};
use tracing_subscriber::util::{SubscriberInitExt, TryInitError};

use crate::ffi::{self, Kind};
use crate::fields::Fields;
use crate::site::Scope;

/// Records the spans of `tracing` as spans, and its events as marks.
#[derive(Debug)]
pub struct Layer(());

/// Returns a layer to add to a subscriber: `registry().with(tracebus::layer())`.
pub fn layer() -> Layer {
    let _ = crate::open();
    Layer(())
}

/// Makes a subscriber that has only this layer the global one. It fails if there is one already.
pub fn init() -> Result<(), TryInitError> {
    tracing_subscriber::registry().with(layer()).try_init()
}

/// How a span that has begun is tied to its parent.
#[derive(Clone, Copy)]
enum Link {
    None,
    Nested,
    Flow { id: u64, parent_task: u64 },
}

struct State {
    fields: Fields, // those not yet emitted
    created: u64,
    begun: Option<Instant>,
    scope: Option<Scope>,
    task: u64,
    link: Link,
    has_nested_child: bool,
    entries: u32,
    entered: Instant,
    busy: Duration,
}

thread_local! {
    /// The spans that this thread has entered, innermost last, and their tasks.
    static ENTERED: RefCell<Vec<(Id, u64)>> = const { RefCell::new(Vec::new()) };
}

fn innermost() -> Option<(Id, u64)> {
    ENTERED.try_with(|entered| entered.borrow().last().cloned()).ok().flatten()
}

fn running_task() -> u64 {
    innermost().map_or(0, |(_, task)| task)
}

fn switch_task(from: u64, to: u64) {
    if from != to {
        // SAFETY: it has no precondition.
        unsafe { ffi::tbus_task_switch(to) }
    }
}

fn now() -> u64 {
    // SAFETY: it has no precondition.
    unsafe { ffi::tbus_now() }
}

fn with_state<S, T>(span: &SpanRef<'_, S>, action: impl FnOnce(&mut State) -> T) -> Option<T>
where
    S: for<'a> LookupSpan<'a>,
{
    span.extensions_mut().get_mut().map(action)
}

/// Chooses the task of a span that is entered for the first time.
fn choose_task<S: for<'a> LookupSpan<'a>>(span: &SpanRef<'_, S>) -> (u64, Link) {
    match (span.parent(), innermost()) {
        (Some(parent), Some((id, parent_task))) if parent.id() == id => {
            let claim = |state: &mut State| std::mem::replace(&mut state.has_nested_child, true);
            if with_state(&parent, claim) == Some(false) {
                return (parent_task, Link::Nested);
            }
            let id = crate::flow_id();
            crate::flow_begin!("tracing.branch", id);
            (id, Link::Flow { id, parent_task })
        }
        _ => (crate::flow_id(), Link::None),
    }
}

impl State {
    fn enter(&mut self, name: &'static str, choose: impl FnOnce() -> (u64, Link)) -> u64 {
        let is_first = self.begun.is_none();
        if is_first {
            (self.task, self.link) = choose();
        }
        switch_task(running_task(), self.task);
        if self.entries == 0 {
            self.entered = Instant::now();
        }
        self.entries += 1;
        if is_first {
            self.begun = Some(self.entered);
            self.scope = self.fields.emit(Kind::Begin, name, &[]);
            if let Link::Flow { id, .. } = self.link {
                crate::flow_step!("tracing.branch", id);
            }
        }
        self.task
    }

    fn exit(&mut self) {
        self.entries = self.entries.saturating_sub(1);
        if self.entries == 0 {
            self.busy += self.entered.elapsed();
        }
    }

    fn close(&mut self, name: &'static str, begun: Instant) {
        let running = running_task();
        let idle = begun.elapsed().saturating_sub(self.busy);
        self.fields.set_number("busy_ns", self.busy.as_nanos() as u64);
        self.fields.set_number("idle_ns", idle.as_nanos() as u64);
        switch_task(running, self.task);
        // A scope's end has no fields, so they go on a mark of the span's name.
        self.fields.emit(Kind::Mark, name, &[]);
        if let Some(scope) = &self.scope {
            scope.end();
        }
        let mut task = self.task;
        if let Link::Flow { id, parent_task } = self.link {
            if running == parent_task {
                switch_task(task, running);
                task = running;
            }
            crate::flow_end!("tracing.branch", id);
        }
        switch_task(task, running);
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Layer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().replace(State {
                fields,
                created: now(),
                begun: None,
                scope: None,
                task: 0,
                link: Link::None,
                has_nested_child: false,
                entries: 0,
                entered: Instant::now(),
                busy: Duration::ZERO,
            });
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        // Formatting may run any code, so it is done before the span is locked.
        let mut fields = Fields::default();
        values.record(&mut fields);
        if let Some(span) = context.span(id) {
            with_state(&span, |state| state.fields.merge(fields));
        }
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        fields.set_text("level", event.metadata().level().as_str());
        fields.emit(Kind::Mark, event.metadata().target(), &[]);
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let enter = |span| with_state(&span, |s| s.enter(span.name(), || choose_task(&span)));
        if let Some(task) = context.span(id).and_then(enter) {
            let _ = ENTERED.try_with(|entered| entered.borrow_mut().push((id.clone(), task)));
        }
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        let before = running_task();
        // Guards may be dropped in any order.
        let _ = ENTERED.try_with(|entered| {
            let mut entered = entered.borrow_mut();
            if let Some(place) = entered.iter().rposition(|(other, _)| other == id) {
                entered.remove(place);
            }
        });
        if let Some(span) = context.span(id) {
            with_state(&span, State::exit);
        }
        switch_task(before, running_task());
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if let Some(span) = context.span(&id) {
            let link = with_state(&span, |state| {
                if let Some(begun) = state.begun {
                    state.close(span.name(), begun);
                } else {
                    let period = [("start", state.created), ("end", now())];
                    state.fields.emit(Kind::Span, span.name(), &period);
                }
                state.link
            });
            if let (Some(Link::Nested), Some(parent)) = (link, span.parent()) {
                with_state(&parent, |state| state.has_nested_child = false);
            }
        }
    }
}
