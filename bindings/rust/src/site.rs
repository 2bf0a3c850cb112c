//! Sites, and the only calls that hand libbus an address.
//!
//! libbus reads a value by the type that its site states, so a number given for a text would be
//! read as an address. `Site::emit` therefore checks the types. One place in a program can need
//! several sites: in a generic function, or where a field is an `Option`.

use std::ffi::CString;
use std::os::raw::c_void;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::ffi::{self, Kind, Type};
use crate::Value;

/// Two operands and 32 fields.
pub(crate) const MAX_VALUES: usize = 34;

/// A site of libbus, which lasts as long as the process. It is null if libbus refused it.
pub(crate) struct Site {
    raw: *mut c_void,
    types: Box<[Type]>,
}

// SAFETY: any thread may use a site.
unsafe impl Send for Site {}
unsafe impl Sync for Site {}

/// A span that has begun.
pub(crate) struct Scope {
    site: *mut c_void,
    token: u64,
}

// SAFETY: a scope may end on any thread.
unsafe impl Send for Scope {}
unsafe impl Sync for Scope {}

impl Scope {
    #[inline]
    pub(crate) fn end(&self) {
        if self.token != 0 {
            // SAFETY: only a site that exists gives a token.
            unsafe { ffi::tbus_scope_end(self.site, self.token) }
        }
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

impl Site {
    pub(crate) fn new(kind: Kind, name: &str, names: &[&str], values: &[Value<'_>]) -> Site {
        let _ = crate::open();
        let names: Vec<CString> = names.iter().map(|name| c_string(name)).collect();
        let fields: Vec<ffi::Field> = std::iter::zip(&names, values)
            .map(|(name, value)| ffi::Field { name: name.as_ptr(), kind: value.kind() })
            .collect();
        let name = c_string(name);
        // SAFETY: libbus copies the names, which outlive the call.
        let raw = unsafe { ffi::tbus_site_new(kind, name.as_ptr(), fields.as_ptr(), fields.len()) };
        Site { raw, types: fields.iter().map(|field| field.kind).collect() }
    }

    /// Returns `None`, and emits nothing, if the values are not of this site's types.
    #[inline]
    pub(crate) fn emit(&self, values: &[Value<'_>]) -> Option<Scope> {
        if !self.types.iter().copied().eq(values.iter().map(|value| value.kind())) {
            return None;
        }
        let mut token = 0;
        if !self.raw.is_null() {
            let mut raw = [std::mem::MaybeUninit::<ffi::Value>::uninit(); MAX_VALUES];
            for (slot, value) in std::iter::zip(&mut raw, values) {
                slot.write(value.raw());
            }
            // SAFETY: each of the site's fields has a value of its type, borrowed for the call.
            token = unsafe { ffi::tbus_emit(self.raw, raw.as_ptr().cast()) };
        }
        Some(Scope { site: self.raw, token })
    }
}

struct Variant {
    site: Site,
    next: Option<&'static Variant>,
}

/// The static variable of a macro: a list, which only grows, of the sites that it has needed.
pub struct Callsite {
    kind: Kind,
    name: &'static str,
    names: &'static [&'static str],
    variants: AtomicPtr<Variant>,
}

impl Callsite {
    pub const fn new(kind: Kind, name: &'static str, names: &'static [&'static str]) -> Self {
        let operands = !matches!(kind, Kind::Mark | Kind::Begin | Kind::Trigger) as usize;
        assert!(names.len() <= 32 + operands, "an event may have 32 fields");
        Callsite { kind, name, names, variants: AtomicPtr::new(ptr::null_mut()) }
    }

    #[inline]
    pub fn emit(&self, values: &[Value<'_>]) {
        self.scope(values);
    }

    #[inline]
    pub fn begin(&self, values: &[Value<'_>]) -> crate::Span {
        crate::Span::new(self.scope(values))
    }

    #[inline]
    fn scope(&self, values: &[Value<'_>]) -> Option<Scope> {
        // SAFETY: variants are never freed. The Release is in add_variant().
        let first = unsafe { self.variants.load(Ordering::Acquire).as_ref() };
        std::iter::successors(first, |variant| variant.next)
            .find_map(|variant| variant.site.emit(values))
            .or_else(|| self.add_variant(first, values).emit(values))
    }

    /// If two threads do this at once, one variant is dropped from the list, and made again later.
    #[cold]
    fn add_variant(&self, next: Option<&'static Variant>, values: &[Value<'_>]) -> &'static Site {
        let site = Site::new(self.kind, self.name, self.names, values);
        let variant = Box::into_raw(Box::new(Variant { site, next }));
        // The Acquire is in scope().
        self.variants.store(variant, Ordering::Release);
        // SAFETY: it is never freed or changed.
        unsafe { &(*variant).site }
    }
}
