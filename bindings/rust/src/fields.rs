//! The fields that `tracing` hands to a layer, kept until they are emitted.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;

use tracing_core::field::{Field, Visit};

use crate::ffi::Kind;
use crate::site::{Scope, Site, MAX_VALUES};
use crate::Value;

const MAX_FIELDS: usize = 32;

enum Owned {
    Plain(Value<'static>),
    Text(String),
}

#[derive(Default)]
pub(crate) struct Fields(Vec<(&'static str, Owned)>);

thread_local! {
    /// Fields may be left empty, so a callsite of `tracing` can need several sites.
    static SITES: RefCell<BTreeMap<u64, Site>> = RefCell::default();
}

impl Fields {
    pub(crate) fn set_number(&mut self, name: &'static str, number: u64) {
        self.set(name, Owned::Plain(Value::U64(number)));
    }

    pub(crate) fn set_text(&mut self, name: &'static str, text: &'static str) {
        self.set(name, Owned::Plain(Value::Str(text)));
    }

    pub(crate) fn merge(&mut self, newer: Fields) {
        newer.0.into_iter().for_each(|(name, value)| self.set(name, value));
    }

    fn set(&mut self, name: &'static str, value: Owned) {
        if let Some(known) = self.0.iter_mut().find(|known| known.0 == name) {
            known.1 = value;
        } else if self.0.len() < MAX_FIELDS {
            self.0.push((name, value));
        }
    }

    /// Emits an event of these fields, after the operands, and forgets them.
    pub(crate) fn emit(
        &mut self,
        kind: Kind,
        name: &'static str,
        operands: &[(&'static str, u64)],
    ) -> Option<Scope> {
        let operands = operands.iter().map(|&(name, number)| (name, Value::U64(number)));
        let all = operands.chain(self.0.iter().map(|(name, value)| match value {
            Owned::Plain(value) => (*name, *value),
            Owned::Text(text) => (*name, Value::Str(text)),
        }));
        let mut values = [Value::Null; MAX_VALUES];
        let (mut count, mut key) = (0, mix(0, name, kind as u64));
        for (name, value) in all.clone() {
            values[count] = value;
            count += 1;
            key = mix(key, name, value.kind() as u64);
        }
        let values = &values[..count];

        let new_site = || {
            let names: Vec<_> = all.clone().map(|(name, _)| name).collect();
            Site::new(kind, name, &names, values)
        };
        let scope = SITES
            .try_with(|sites| sites.borrow_mut().entry(key).or_insert_with(new_site).emit(values))
            // The thread is ending, and its cache has gone.
            .unwrap_or_else(|_| new_site().emit(values));
        self.0.clear();
        scope
    }
}

/// Adds a name and a small number to a hash. A static name is known by its address and length.
fn mix(hash: u64, name: &'static str, number: u64) -> u64 {
    [name.as_ptr() as u64, (name.len() as u64) << 8 | number]
        .iter()
        .fold(hash, |hash, word| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29))
}

impl Visit for Fields {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), Owned::Plain(Value::I64(value)));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set_number(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), Owned::Plain(Value::F64(value)));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), Owned::Plain(Value::Bool(value)));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), Owned::Text(value.into()));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.set(field.name(), Owned::Text(format!("{value:?}")));
    }
}
