//! What tests/system/test_rust.py records: scenes NAME.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use tokio::time::sleep;
use tracing::{field::Empty, info_span, Instrument};

const STALL: Duration = Duration::from_millis(400);

fn generic(value: impl tracebus::ToValue) {
    tracebus::mark!("generic", value);
}

fn macros() {
    let table = String::from("üsers");
    let _outer = tracebus::span!("outer", rows = -3, table, ratio = 0.5, hit = true);
    drop(tracebus::span!("inner", key = b"\x01\xff", text = format!("{table}!"), empty = ""));
    generic(u64::MAX);
    generic("text");
    generic(None::<u8>);
    generic(Some(7u8));
    tracebus::counter!("depth", table.len(), queue = "a");
    let id = tracebus::flow_id();
    tracebus::flow_begin!("job", id);
    thread::spawn(move || tracebus::flow_step!("job", id)).join().unwrap();
    tracebus::flow_end!("job", id, ok = true,);
    let _ = std::panic::catch_unwind(|| {
        let _span = tracebus::span!("panics");
        std::panic::resume_unwind(Box::new(()));
    });
    tracebus::trigger!("done");
    println!("{}", tracebus::open().is_ok());
}

/// One span is busy on two threads in turn, and idle between them.
fn threads() {
    let span = info_span!("moves", user = "ann", status = Empty);
    for idle in [Duration::from_millis(100), Duration::ZERO] {
        let span = span.clone();
        let work = move || span.in_scope(|| thread::sleep(Duration::from_millis(20)));
        thread::spawn(work).join().unwrap();
        thread::sleep(idle);
    }
    span.record("status", 200);
    drop(span);

    let (shared, barrier) = (info_span!("shared"), Barrier::new(2));
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| shared.in_scope(|| info_span!("part").in_scope(|| barrier.wait())));
        }
    });
    drop(info_span!("never entered"));
    tracing::warn!(target: "disk", free = 3, "nearly {}", "full");
}

#[tracing::instrument(name = "db.query", skip_all)]
async fn query(slow: bool) {
    sleep(if slow { STALL } else { Duration::from_millis(2) }).await;
}

async fn request(n: u32, joins: bool) {
    let slow = n == 20;
    if joins {
        let cache = sleep(Duration::from_millis(1)).instrument(info_span!("cache.get"));
        tokio::join!(cache, query(slow));
    } else {
        query(slow).await;
    }
    info_span!("render").in_scope(|| thread::sleep(Duration::from_millis(1)));
}

/// Requests overlap on two threads. One has a slow query, while the others go on.
#[tokio::main(flavor = "multi_thread", worker_threads = 2)]
async fn serve(joins: bool) {
    let mut requests = Vec::new();
    for n in 0..60 {
        let traceparent = format!("00-{:032x}-00f067aa0ba902b7-01", 0xabc00 + n);
        let span = info_span!("request", n, traceparent = traceparent.as_str());
        requests.push(tokio::spawn(request(n, joins).instrument(span)));
        sleep(Duration::from_millis(1)).await;
    }
    for request in requests {
        request.await.unwrap();
    }
}

fn main() {
    tracebus::init().unwrap();
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "macros" => macros(),
        "threads" => threads(),
        "awaits" => serve(false),
        "joins" => serve(true),
        _ => panic!("usage: scenes macros|threads|awaits|joins"),
    }
}
