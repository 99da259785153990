//! The properties that a plan node adds to EXPLAIN, in whichever format was asked for.

use std::ffi::{CStr, CString};

use pgrx::pg_sys::{self, ExplainFormat, ExplainState, List, Plan};

use super::list;
use super::node::Ptr;

/// Text in the server's encoding, which need not be UTF-8.
pub type Text = Vec<u8>;

pub struct Explain {
    state: Ptr<ExplainState>,
    plan: Ptr<Plan>,
    ancestors: *mut List,
}

fn terminated(text: impl AsRef<[u8]>) -> CString {
    CString::new(text.as_ref()).expect("EXPLAIN text holds no zero byte")
}

impl Explain {
    /// # Safety
    /// The arguments are those of an EXPLAIN callback that is running for `plan`.
    pub unsafe fn new(state: Ptr<ExplainState>, plan: Ptr<Plan>, ancestors: *mut List) -> Self {
        Self { state, plan, ancestors }
    }

    pub fn analyze(&self) -> bool {
        self.state.analyze
    }

    pub fn verbose(&self) -> bool {
        self.state.verbose
    }

    /// Whether the output is for people, who want one line where programs want several properties.
    pub fn is_text(&self) -> bool {
        self.state.format == ExplainFormat::EXPLAIN_FORMAT_TEXT
    }

    pub fn text(&mut self, label: &str, value: impl AsRef<[u8]>) {
        // SAFETY: both strings outlive the call, which copies them.
        unsafe { pg_sys::ExplainPropertyText(terminated(label).as_ptr(), terminated(value).as_ptr(), self.state.raw()) }
    }

    pub fn integer(&mut self, label: &str, unit: Option<&CStr>, value: u64) {
        let unit = unit.map_or(std::ptr::null(), CStr::as_ptr);
        // SAFETY: both strings outlive the call, and the unit may be null.
        unsafe { pg_sys::ExplainPropertyUInteger(terminated(label).as_ptr(), unit, value, self.state.raw()) }
    }

    /// Under ANALYZE, the most bytes held in memory and all bytes written to temporary files.
    pub fn usage(&mut self, memory: u64, disk: u64) {
        for (label, bytes) in [("Peak Memory Usage", memory), ("Disk Usage", disk)] {
            if self.analyze() && (bytes > 0 || !self.is_text()) {
                self.integer(label, Some(c"kB"), bytes.div_ceil(1024));
            }
        }
    }

    /// Shows nothing for an empty list.
    pub fn list(&mut self, label: &str, items: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let items: Vec<CString> = items.into_iter().map(terminated).collect();
        if !items.is_empty() {
            let pointers = list::of_pointers(items.iter().map(|item| item.as_ptr().cast_mut()));
            // SAFETY: a list of strings that outlive the call.
            unsafe { pg_sys::ExplainPropertyList(terminated(label).as_ptr(), pointers, self.state.raw()) }
        }
    }

    /// An expression of this plan node as SQL.
    pub fn deparse<T>(&self, expression: Ptr<T>) -> Text {
        let qualified = self.state.has_several_tables() || self.verbose();
        // SAFETY: the context is EXPLAIN's own, and the result is a terminated string.
        unsafe {
            let context = pg_sys::set_deparse_context_plan(self.state.deparse_cxt, self.plan.raw(), self.ancestors);
            CStr::from_ptr(pg_sys::deparse_expression(expression.raw(), context, qualified, false)).to_bytes().to_vec()
        }
    }

    /// Conjuncts as one condition.
    pub fn conjunction(&self, conjuncts: &[Ptr]) -> Text {
        let parts: Vec<Text> = conjuncts.iter().map(|&conjunct| self.deparse(conjunct)).collect();
        let joined = parts.join(&b" AND "[..]);
        if parts.len() > 1 { [&b"("[..], &joined, b")"].concat() } else { joined }
    }

    /// Shows conjuncts as one condition, and nothing if there are none.
    pub fn condition(&mut self, label: &str, conjuncts: impl IntoIterator<Item = Ptr>) {
        let conjuncts = Vec::from_iter(conjuncts);
        if !conjuncts.is_empty() {
            self.text(label, self.conjunction(&conjuncts));
        }
    }

    /// Shows a list of objects, each with the properties that `show` gives it. As text, only those appear.
    pub fn each<T>(&mut self, label: &CStr, item_name: &CStr, items: &[T], mut show: impl FnMut(&mut Self, &T)) {
        if items.is_empty() {
            return;
        }
        let (label, item_name, state) = (label.as_ptr(), item_name.as_ptr(), self.state.raw());
        // SAFETY: the strings outlive the calls, and each group is closed as it was opened.
        unsafe {
            pg_sys::ExplainOpenGroup(label, label, false, state);
            for item in items {
                pg_sys::ExplainOpenGroup(item_name, std::ptr::null(), true, state);
                show(self, item);
                pg_sys::ExplainCloseGroup(item_name, std::ptr::null(), true, state);
            }
            pg_sys::ExplainCloseGroup(label, label, false, state);
        }
    }
}
